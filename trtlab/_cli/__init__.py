"""The trtlab command."""
