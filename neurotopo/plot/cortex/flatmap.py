"""Maps on the flattened fsaverage cortex."""

import contextlib
import shutil

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from neurotopo.fsaverage import HEMISPHERES, Template
from neurotopo.plot.colouring import color_points
from neurotopo.plot.cortex.subject import (
    curvature,
    drawing_template,
    point_at_vertices,
    pycortex_workspace,
    run_pycortex,
)
from neurotopo.plot.style import axes_or_new, note_simulation
from neurotopo.runtime.paths import PathLike, cache_folder
from neurotopo.schema.mappings import Side, surface_side
from neurotopo.store.atomic import drafted
from neurotopo.store.digests import digest

_HEIGHT = 1024
_GYRUS, _SULCUS = 0.88, 0.76
_MARGIN = 12.0  # mm


def plot_flatmap(
    data: xr.Dataset | xr.DataArray,
    color: str | xr.DataArray | None = None,
    *,
    side: Side | None = None,
    opacity: bool | xr.DataArray = True,
    opaque_at: float | None = None,
    cmap: str | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    zoom: bool = False,
    legend: bool = True,
    geometry: PathLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a mapping, or any values on `voxel`, on pycortex's flat map of fsaverage.

    Parameters
    ----------
    color
        For a mapping: "roi" or "y" (or any other coordinate) of each vertex's *partner*; "r" or
        "forced"; or a DataArray on `pair` or `voxel`. By default regions if there are any, else y.
        For other data: the name of a coordinate or variable; by default the array's own values.
    side
        The side of a mapping to draw: by default the target, unless only the source has vertices.
    opacity
        True fades pairs with a low r. A DataArray on `pair`, such as held-out r, is used instead.
    opaque_at
        The r from which a pair is opaque: by default the 90th percentile. Set it to compare maps.
    zoom
        Show just the part of the cortex that has data.
    geometry
        A folder of fsaverage meshes; see `fsaverage_geometry`.

    The axes are in the mm of the coordinates `x` and `y`.
    """
    coloring = color_points(
        data,
        side or surface_side(data),
        color,
        opacity,
        opaque_at=opaque_at,
        cmap=cmap,
        vmin=vmin,
        vmax=vmax,
    )
    template = drawing_template(coloring.points, geometry)
    shown = {hemi: point_at_vertices(coloring.points, template, hemi) for hemi in HEMISPHERES}
    images = _vertex_images(template)
    ax = axes_or_new(ax, (7.0, 5.5))
    corners = []
    for hemi, point_at in shown.items():
        if (point_at < 0).all():
            continue
        rgba = np.vstack([coloring.rgba, np.zeros(4)])[point_at]
        ground = np.where(curvature(template, hemi) >= 0, _GYRUS, _SULCUS)[:, None]
        blended = rgba[:, :3] * rgba[:, 3:] + ground * (1 - rgba[:, 3:])
        palette = np.vstack([np.pad(blended, ((0, 0), (0, 1)), constant_values=1), [1, 1, 1, 0]])
        vertex_at, extent = images[hemi]
        ax.imshow((palette * 255).round().astype(np.uint8)[vertex_at], extent=extent)  # type: ignore[arg-type]
        flat = template.flat(hemi)
        corners.append(flat[rgba[:, 3] > 0] if zoom else flat)
    visible = np.vstack(corners)
    if np.isnan(visible).all():
        raise ValueError("There is nothing to draw: all these vertices are cut from the flat map.")
    low, high = np.nanmin(visible, axis=0) - _MARGIN, np.nanmax(visible, axis=0) + _MARGIN
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    if legend:
        coloring.add_legend(ax)
    note_simulation(ax, data)
    return ax


def _vertex_images(template: Template) -> dict[str, tuple[np.ndarray, tuple[float, ...]]]:
    """For each hemisphere, the vertex under each pixel (-1 for none), and the extent in mm."""
    meshes = digest(array for hemi in HEMISPHERES for array in template.mesh("flat", hemi))
    path = cache_folder() / "flatmaps" / f"{meshes[:16]}-{_HEIGHT}.npz"
    n_left = template.n_vertices("lh")
    with contextlib.ExitStack() as stack:
        if not path.exists():
            workspace = stack.enter_context(pycortex_workspace(template, purpose="A flat map"))
            n_vertices = n_left + template.n_vertices("rh")
            run_pycortex(workspace, "vertex_image", n_vertices=n_vertices, height=_HEIGHT)
            cached, path = path, workspace / "vertex_image.npz"
            # A read-only home, as on some clusters, must not stop a figure.
            with contextlib.suppress(OSError), drafted(cached) as draft:
                shutil.copy(path, draft)
        arrays = stack.enter_context(np.load(path))
        vertex, (left, right, bottom, top) = arrays["vertex"], arrays["extent"]
    # pycortex pushes the hemispheres together until they touch at x = 0.
    lh_shift, rh_shift = np.nanmax(template.flat("lh")[:, 0]), np.nanmin(template.flat("rh")[:, 0])
    return {
        "lh": (
            np.where(vertex < n_left, vertex, -1),
            (left + lh_shift, right + lh_shift, bottom, top),
        ),
        "rh": (np.maximum(vertex - n_left, -1), (left + rh_shift, right + rh_shift, bottom, top)),
    }
