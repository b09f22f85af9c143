"""The script that `subject.run_pycortex` runs: the only code that imports pycortex."""

import gc
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def vertex_image(cortex: Any, subject: str, *, n_vertices: int, height: int) -> None:
    """Draw each vertex's number. Any other flat map is then a look-up in this one."""
    numbers = cortex.Vertex(np.arange(n_vertices, dtype=float), subject)
    image, extent = cortex.quickflat.make_flatmap_image(numbers, height=height)
    vertex = np.nan_to_num(image, nan=-1).round().astype(np.int32)
    np.savez_compressed("vertex_image.npz", vertex=vertex, extent=extent)


def static_viewer(cortex: Any, subject: str, *, n_vertices: int) -> None:
    """Its one layer has each vertex's number as its colour, which tells the page their order."""
    # Without this file, pycortex would spend seconds drawing backgrounds for editing regions.
    flat = cortex.db.get_surf(subject, "flat", merge=True, nudge=True)
    Path(cortex.db.get_paths(subject)["overlays"]).write_text(cortex.svgoverlay.make_svg(*flat))
    red, green, blue, _ = np.arange(n_vertices, dtype="<u4").view(np.uint8).reshape(-1, 4).T.copy()
    opaque = np.full(n_vertices, 255, np.uint8)
    cortex.webgl.make_static(
        "viewer",
        cortex.Dataset(numbers=cortex.VertexRGB(red, green, blue, subject=subject, alpha=opaque)),
        overlays_visible=(),
        labels_visible=(),
        curvature_brightness=0.7,
        curvature_contrast=0.15,
        surface_specularity=0,
        title="neurotopo",
    )


if __name__ == "__main__":
    gc.disable()  # this process is brief, and most of its objects are imports
    import cortex
    import cortex.svgoverlay

    cortex.db.filestore = str(Path("filestore").resolve())
    cortex.db.reload_subjects()
    globals()[sys.argv[1]](cortex, sys.argv[2], **json.load(sys.stdin))
