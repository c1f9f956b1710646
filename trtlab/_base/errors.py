"""The errors that users are meant to see."""


class TrtlabError(Exception):
    """The job could not be done. The message says why, and what to try."""


class InputError(TrtlabError, ValueError):
    """An argument is malformed, or a file cannot be read."""
