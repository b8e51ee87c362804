"""The errors that users see."""

from collections.abc import Sequence

from stream_agg.results import Refusal


class InputError(ValueError):
    """Bad input or usage. The message names the place and the cause."""


class StorageError(RuntimeError):
    """The journal cannot be opened or written. Nothing in the failed write was acknowledged."""


class ServerError(RuntimeError):
    """A server refused a request, or some events, which are then listed in `refused`."""

    def __init__(self, message: str, refused: Sequence[Refusal] = ()) -> None:
        super().__init__(message)
        self.refused = refused


class UnreachableError(ServerError):
    """The connection failed. Events sent since the last `sync` may not be stored: send them again."""
