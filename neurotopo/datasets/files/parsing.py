"""One clear error for every way in which a file can fail to parse."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

Paths = PathLike | Sequence[PathLike]
GZIP = b"\x1f\x8b"
_GZIPPED_SUFFIXES = (".gz", ".mgz")
_PLACEHOLDERS = (b"version https://git-lfs", b"/annex/objects/", b"../.git/annex/", b"../../")
_FETCH = "Fetch its content, as with 'datalad get' or 'git lfs pull'."


def existing_files(given: Paths, name: str = "path") -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    if hasattr(listed, "__iter__") and not (listed := list(listed)):
        raise ValueError(f"{name} must name one or more files, but is empty.")
    if not isinstance(listed, list):
        raise TypeError(
            f"{name} must be a file's path or a list of them, not a {type(given).__name__}."
        )
    paths = [local_path(each) for each in listed]
    for each in paths:
        if not each.exists():
            way_out = f" It is a link to nothing. {_FETCH}" * each.is_symlink()
            raise FileNotFoundError(f"There is no file {each}.{way_out}")
    # The halves of an Analyze or AFNI pair are one file.
    halves = {".hdr": ".img", ".HEAD": ".BRIK"}
    whole = [Path(str(each).removesuffix(".gz")) for each in paths]
    whole = [each.with_suffix(halves.get(each.suffix, each.suffix)) for each in whole]
    if len(set(whole)) < len(paths):
        twice = [each.name for each, key in zip(paths, whole, strict=True) if whole.count(key) > 1]
        raise ValueError(f"A file is named twice in {name}: {examples(twice)}.")
    return paths


def one_file(given: Paths, name: str) -> Path:
    if len(paths := existing_files(given, name)) > 1:
        raise ValueError(f"{name} must be one file, but got {examples(p.name for p in paths)}.")
    return paths[0]


class UnsupportedError(ValueError):
    """A file is intact, but holds something else than is needed."""


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Wrap a library's parser, and nothing else: each has its own exceptions for a cut-off file."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError, MemoryError, UnsupportedError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise ValueError(
            _misnamed(path)
            or f"{path} cannot be read: it is truncated, damaged or of another format ({cause}). "
            "Copy or download it again."
        ) from error


def _misnamed(path: object) -> str:
    if not isinstance(path, Path) or not path.is_file():
        return ""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(_PLACEHOLDERS):
        return f"{path} is only a placeholder. {_FETCH}"
    is_gzipped = start.startswith(GZIP)
    if len(start) == 64 and is_gzipped != path.name.lower().endswith(_GZIPPED_SUFFIXES):
        found = "is gzipped, but is not" if is_gzipped else "is not gzipped, but is"
        return f"{path} {found} named so (.gz or .mgz). Rename it."
    return ""
