"""Which hemisphere and which mesh a file of values on vertices belongs to."""

import re

import numpy as np

from neurotopo.datasets.files.formats.scan import Scan
from neurotopo.fsaverage import N_VERTICES

_MARK = r"(?<![a-z0-9])(?:hemi-(left|right|lh|rh|l|r)|(lh|rh))(?![a-z0-9])|\.(l|r)(?=\.)"
_WORD = r"(?<![a-z0-9])(left|right|l|r)(?![a-z0-9])"
# Their meshes can have as many vertices as one of fsaverage's. SUMA's begin with "std."
_OTHER_MESH = re.compile(
    r"fs_?lr|onavg|civet|fsaverage_?sym|fsnative|conte69|yerkes19|msm(all|sulc)"
    r"|(?<![a-z0-9])std[._]\d+[._]|(space|tpl)-(?!fsaverage)[a-z0-9]+"
)


def hemisphere_in_name(name: str, *, by_word: bool = False) -> str | None:
    """FreeSurfer's, BIDS's and Workbench's marks. In data, a bare "left" may be a condition."""
    marks = re.findall(_MARK, name.lower()) or re.findall(_WORD, name.lower() * by_word)
    found = {"".join(mark)[0] + "h" for mark in marks}
    return found.pop() if len(found) == 1 else None


def without_hemisphere(name: str) -> str:
    return re.sub(_MARK, "", name.lower())


def hemisphere_of(scan: Scan, given: str | None = None, *, by_word: bool = False) -> str | None:
    named = hemisphere_in_name(scan.name, by_word=by_word and not scan.hemi)
    if scan.hemi and named and scan.hemi != named:
        raise ValueError(
            f"{scan.path} is named as {named}, but its header says {scan.hemi}. Fix either."
        )
    if (found := scan.hemi or named) and given and found != given:
        raise ValueError(f"{scan.name} is of {found}, but hemi={given!r} was given.")
    return found or given


def fsaverage_resolution(n_vertices: int | None) -> str | None:
    return next((name for name, count in N_VERTICES.items() if count == n_vertices), None)


def other_mesh(scan: Scan) -> str:
    """Any sign that a file is not on fsaverage. Its count of vertices cannot tell."""
    found = _OTHER_MESH.search(scan.name.lower())
    return scan.mesh or (found[0] if found else "")


def listed_vertices(scan: Scan) -> tuple[np.ndarray, np.ndarray, int | None]:
    """Its ascending vertices, their rows in the file, and the mesh's size if it has them all."""
    rows = np.arange(scan.values.n_points)
    if scan.vertices is None:
        return rows, rows, len(rows)
    rows = np.argsort(scan.vertices, kind="stable")
    vertices = scan.vertices[rows].astype(np.int64)
    if vertices[0] < 0 or (np.diff(vertices) == 0).any() or (vertices != scan.vertices[rows]).any():
        raise ValueError(f"{scan.name} must list different vertices, by whole numbers from 0.")
    is_whole = vertices[-1] == len(rows) - 1 and scan.path.suffix.lower() != ".label"
    return vertices, rows, len(rows) if is_whole else None


def template_of(scan: Scan, given: str | None = None) -> str | None:
    """The fsaverage resolution, if it is on one."""
    vertices, _, size = listed_vertices(scan)
    numbers = re.findall(r"(?<![a-z])fsa(?:verage)?([3-7])(?!\d)", scan.name.lower())
    named = [f"fsaverage{number}".removesuffix("7") for number in numbers]
    stated = [given] if given else named
    fitting = [
        name
        for name in stated
        # A list of the first so many vertices may be a part of a larger mesh.
        if size == N_VERTICES[name]
        or (scan.vertices is not None and vertices[-1] < N_VERTICES[name])
    ]
    if stated and not fitting:
        source = f"surface={given!r}" if given else f"The {stated[0]} in its name"
        raise ValueError(
            f"{source} does not fit {scan.name}, which has {size or vertices[-1] + 1:,} vertices "
            f"and not {N_VERTICES[stated[0]]:,}."
        )
    return given or (
        None if other_mesh(scan) else fsaverage_resolution(size) or [*fitting, None][0]
    )
