"""The errors that users see."""


class InputError(ValueError):
    """Bad input or usage. The message names the place and the cause."""


class StorageError(RuntimeError):
    """The journal cannot be opened or written. Nothing in the failed write was acknowledged."""


class ServerError(RuntimeError):
    """A server refused a line, or cannot be reached."""
