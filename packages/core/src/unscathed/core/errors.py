"""Errors whose message is meant for the user, and is shown without a traceback."""


class UnscathedError(Exception):
    """The base of every error that unscathed raises on purpose."""


class UsageError(UnscathedError, ValueError):
    """An argument asks for something that cannot be done."""


class UnreadableError(UnscathedError):
    """A file or folder is not what it should be."""
