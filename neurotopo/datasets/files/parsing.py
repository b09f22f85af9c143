"""One clear error for every way in which a file can fail to parse."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Wrap a library's parser, and nothing else: each has its own exceptions for a cut-off file."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise ValueError(
            f"{path} cannot be read: it is truncated, damaged or of another format ({cause}). "
            "Copy or download it again."
        ) from error
