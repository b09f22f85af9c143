"""Maps in a volume, as slices."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import nibabel as nib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.transforms import Bbox

from neurotopo.datasets.files.formats.readers import read_scan
from neurotopo.datasets.files.parsing import one_file
from neurotopo.plot.colouring import color_points
from neurotopo.plot.style import NO_VALUE, axes_or_new, note_simulation
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.grids import Grid
from neurotopo.schema.mappings import Side, is_mapping
from neurotopo.schema.options import require_choice, require_count

_MOST_VOXELS = 2**26


def plot_volume(
    data: xr.Dataset | xr.DataArray,
    color: str | xr.DataArray | None = None,
    *,
    side: Side | None = None,
    direction: str = "z",
    slices: int | Sequence[float] = 6,
    background: PathLike | None = None,
    opacity: bool | xr.DataArray = True,
    opaque_at: float | None = None,
    cmap: str | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a mapping, or any values on the voxels of a volume, as a row of nilearn's slices.

    Voxels without a partner or a value are grey. The other options are those of `plot_flatmap`.

    Parameters
    ----------
    side
        The side of a mapping to draw: by default the target, unless only the source is a volume.
    direction, slices
        The axis to cut across, and the number of slices or their positions in mm.
    background
        An anatomical image in the same space. No template is assumed.
    """
    from nilearn.plotting import plot_img

    require_choice("direction", direction, tuple("xyz"))
    only_source = is_mapping(data) and "source_z" in data.coords and "target_z" not in data.coords
    side = side or ("source" if only_source else "target")
    scale: dict[str, Any] = {"opaque_at": opaque_at, "cmap": cmap, "vmin": vmin, "vmax": vmax}
    coloring = color_points(data, side, color, opacity, **scale)
    if "z" not in coloring.points.coords or coloring.points["z"].isnull().all():
        raise ValueError("These points have no 'z'. Use plot_flatmap or plot_sheet for a surface.")
    is_voxel = np.isfinite(coloring.points["z"].values)
    points = coloring.points.isel({coloring.points["z"].dims[0]: is_voxel})
    rgba = coloring.rgba[is_voxel]
    has_value = rgba[:, 3] > 0
    # Each colour gets a code, which nilearn then draws as it would an atlas.
    rgba = np.where(has_value[:, None], rgba, NO_VALUE if background is None else 0)
    packed, codes = np.unique(
        (rgba * 255).round().astype(np.uint8).view(np.uint32), return_inverse=True
    )
    palette = packed[:, None].view(np.uint8) / 255

    ax = axes_or_new(ax, (11.0, 3.0))
    ax.set_axis_off()
    cuts = _cuts(points[direction].values[has_value], slices)
    with warnings.catch_warnings(action="ignore"):  # of an empty slice
        display = plot_img(
            _as_image(points, codes.ravel() + 1),
            cut_coords=cuts,
            display_mode=direction,
            axes=ax,
            bg_img=background and _anatomy(background),
            cmap=ListedColormap(palette),
            vmin=0.5,
            vmax=len(palette) + 0.5,
            threshold=0.5,
            resampling_interpolation="nearest",
            colorbar=False,
            black_bg=False,
            annotate=False,  # its labels would cover a small region
        )
    for k, cut in enumerate(display.axes.values()):
        # nilearn fixes their places, but a legend or the figure's layout may yet move `ax`.
        place = Bbox.from_bounds((k + 0.05) / len(cuts), 0.04, 0.9 / len(cuts), 0.86)
        cut.ax.set_axes_locator(partial(_within, ax, place))
        cut.ax.set_in_layout(False)
        caption = f"{direction} = {round(cut.coord)}".replace("-", "−")
        caption = caption if direction == "x" else f"L   {caption}   R"
        ax.text(
            (k + 0.5) / len(cuts),
            0.99,
            caption,
            ha="center",
            va="top",
            color="0.3",
            transform=ax.transAxes,
        )
    if legend:
        coloring.add_legend(ax)
    note_simulation(ax, data)
    return ax


def _anatomy(background: PathLike) -> str:
    path = one_file(background, "background")
    if (scan := read_scan(path)).kind != "volume" or scan.values.n_frames != 1:
        raise ValueError(f"background must be one volume, such as a T1 image, but is {path.name}.")
    return str(path)


def _within(ax: Any, place: Bbox, *_: Any) -> Bbox:
    return place.transformed(ax.transAxes - ax.figure.transSubfigure)


def _cuts(positions: np.ndarray, slices: int | Sequence[float]) -> list[float]:
    if np.ndim(slices):
        return sorted(set(np.asarray(slices, float).tolist()))
    require_count("slices", slices)
    if not len(positions):
        raise ValueError("There is nothing to draw: no voxel has a value.")
    distinct = np.unique(positions.round(2))
    chosen = (np.arange(slices) + 0.5) * len(distinct) / slices  # type: ignore[arg-type,operator]
    return np.unique(distinct[chosen.astype(int)]).tolist()


def _as_image(points: xr.Dataset, codes: np.ndarray) -> Any:
    """Cut to the points, with a margin."""
    grid = Grid.of(points)
    grid = _lattice_through(points) if grid.affine is None else grid
    indices = grid.indices(points)
    corner = indices.min(axis=1, keepdims=True) - 1
    volume = np.zeros(np.ptp(indices, axis=1) + 3, np.float32)
    volume[tuple(indices - corner)] = codes
    affine = np.array(grid.affine)
    affine[:3, 3:] = grid.positions(corner)
    return nib.Nifti1Image(volume, affine)


def _lattice_through(points: xr.Dataset) -> Grid:
    """For an array that was built by hand, and so has positions but no grid."""
    axes = [np.unique(points[axis].values.round(3)) for axis in "xyz"]
    counts = [round(np.ptp(each) / np.diff(each).min()) if len(each) > 1 else 0 for each in axes]
    steps = [np.ptp(each) / n if n else 1.0 for each, n in zip(axes, counts, strict=True)]
    if np.prod(np.add(counts, 1.0)) > _MOST_VOXELS:
        raise ValueError("These points do not lie on a voxel grid. Use plot_sheet for 'x' and 'y'.")
    affine = nib.affines.from_matvec(np.diag(steps), [each[0] for each in axes])
    return Grid(tuple(n + 1 for n in counts), affine)
