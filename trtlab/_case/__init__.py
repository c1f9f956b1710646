"""The Case, and users' ways of spelling shapes, inputs and options."""
