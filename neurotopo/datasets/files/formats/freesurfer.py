"""FreeSurfer's .annot and .label files."""

import io
import re
import struct
from pathlib import Path

import numpy as np

from neurotopo.datasets.files.formats.scan import Hints, Scan
from neurotopo.datasets.files.formats.stored import Stored
from neurotopo.datasets.files.parsing import UnsupportedError, reading
from neurotopo.datasets.files.region_names import unless_no_region
from neurotopo.schema.options import examples


def read_annot(path: Path, _: Hints) -> Scan:
    """Vertices carry colours. nibabel's table loses which name has which if an index is skipped."""
    stream = io.BytesIO(path.read_bytes())
    with reading(path):
        (count,) = _integers(stream, 1)
        vertices, colors = np.frombuffer(stream.read(8 * count), ">i4").reshape(count, 2).T
        if stream.read(4) != b"\0\0\0\1":
            raise UnsupportedError(f"{path.name} has no colour table, and so names no regions.")
        entries = _color_table(stream)
    distinct, index = np.unique(colors.astype(np.int32), return_inverse=True)
    codes = np.full(len(distinct), np.nan)
    for k, color in enumerate(distinct.tolist()):
        named = {name: code for code, name, own in entries if own == color}
        if not color:  # black, which is also what a vertex without a label has
            named = {name if code else "": code for name, code in named.items()} | {"": 0}
        if len(named) > 1:
            raise UnsupportedError(
                f"In {path.name}, {examples(name or 'no region' for name in named)} have one "
                "colour, so their vertices cannot be told apart. Give each its own, and not black."
            )
        codes[k] = next((code for name, code in named.items() if name), np.nan)
    table = {code: name for code, name, _ in entries}
    values = Stored.of_array(path, codes[index, None])
    return Scan(path, "surface", values, vertices=vertices.astype(int), table=table)


def _color_table(stream: io.BytesIO) -> list[tuple[int, str, int]]:
    """Each entry's index, name and packed colour."""
    (count,) = _integers(stream, 1)
    has_indices = count < 0  # and this is minus the version
    _integers(stream, int(has_indices))
    _text(stream)
    entries = []
    for position in range(_integers(stream, 1)[0] if has_indices else count):
        code = _integers(stream, 1)[0] if has_indices else position
        name, (red, green, blue, _) = _text(stream), _integers(stream, 4)
        entries.append((code, unless_no_region(name), red + (green << 8) + (blue << 16)))
    return entries


def _integers(stream: io.BytesIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f">{count}i", stream.read(4 * count))


def _text(stream: io.BytesIO) -> str:
    return stream.read(_integers(stream, 1)[0]).partition(b"\0")[0].decode(errors="replace")


def read_label(path: Path, _: Hints) -> Scan:
    """One region, which is named after the file."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        comment, count = file.readline(), int(file.readline())
        vertices = np.loadtxt(file, int, usecols=0, ndmin=1) if count else np.empty(0, int)
        if len(vertices) != count:
            raise EOFError(f"it lists {len(vertices):,} vertices of {count:,}")
    if not count or vertices.min() < 0:
        raise UnsupportedError(f"{path.name} lists no vertices of a surface.")
    vertices = np.unique(vertices)
    subject = re.search(r"from subject (\S+)", comment)
    is_native = subject and not subject[1].startswith("fsaverage") and "=" not in subject[1]
    return Scan(
        path,
        "surface",
        Stored.of_array(path, np.ones((len(vertices), 1))),
        mesh=f"subject {subject[1]}" if subject and is_native else "",
        vertices=vertices,
        table={1: re.sub(r"^[lr]h[._-]|[._-][lr]h$", "", path.stem)},
    )
