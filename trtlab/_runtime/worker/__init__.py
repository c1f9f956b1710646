"""The code that runs inside a worker process, under the target's Python (3.8 or newer, without trtlab)."""
