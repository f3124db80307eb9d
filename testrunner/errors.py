"""Errors that are the user's to fix. They are printed without a traceback."""


class UsageError(Exception):
    """The command line, a configuration or an input file is wrong."""


class MetadataError(ValueError):
    """A class declares hardware, a frequency or a device count that does not exist."""

    def __init__(self, message: str, attribute: str = "") -> None:
        super().__init__(message)
        self.attribute = attribute
