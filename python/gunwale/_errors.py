"""Every failure that Gunwale reports. Each is also the built-in exception of its kind."""


class Error(Exception):
    """The base of Gunwale's errors. The next call works after any that input can cause."""

    __module__ = "gunwale"


class InvalidArgument(Error, ValueError):
    """A shape, option or value that the op cannot take."""

    __module__ = "gunwale"


class OutOfRange(Error, IndexError):
    """An index outside its range."""

    __module__ = "gunwale"


class Unsupported(Error, NotImplementedError):
    """An op, dtype and device that do not work together."""

    __module__ = "gunwale"


class DeviceError(Error, RuntimeError):
    """A failure reported by a driver, or a device that is not there."""

    __module__ = "gunwale"


class IoError(Error, OSError):
    """A file that cannot be read, understood or written."""

    __module__ = "gunwale"


class OutOfMemory(Error, RuntimeError):
    """A size limit would be passed.

    Attributes:
        needed_bytes: What the call asked for.
        limit: "memory", "available", "max_buffer", "max_elements" or "max_pairs".
        max_rows: The most rows of the first input that fit, or None if that is unknown.

    >>> x, y = np.zeros((30_000, 1), "float32"), np.zeros((200_000, 1), "float32")
    >>> try:
    ...     gunwale.cdist(x, y, limits=gunwale.Limits(max_buffer="1GiB"))
    ... except gunwale.OutOfMemory as error:
    ...     print(error.limit, error.max_rows)
    max_buffer 1342
    """

    __module__ = "gunwale"

    def __init__(
        self, message: str, needed_bytes: int = 0, limit: str = "none", max_rows: int | None = None
    ) -> None:
        # Accelerate recognises the error only if the message is its sole argument.
        super().__init__(message)
        self.needed_bytes = needed_bytes
        self.limit = limit
        self.max_rows = max_rows
