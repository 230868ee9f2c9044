"""The error that every reader raises, and that the command line shows without a traceback."""


class DataError(ValueError):
    """A user's file cannot be used. The message names the file, the place and the cause."""
