"""Units whose positions were arranged on some pictures, and so are smooth on those."""

import xarray as xr

# On `image`, and as a scalar that outlives a mean over the images.
PLACED_ON, ANY_PLACED_ON = "used_for_placing", "any_used_for_placing"


def require_other_pictures(data: xr.DataArray | xr.Dataset) -> None:
    mark = data.coords.variables.get(PLACED_ON, data.coords.variables.get(ANY_PLACED_ON))
    if mark is not None and mark.values.any():
        count = f"{mark.values.sum():,} of these {mark.size:,}" if mark.ndim else "some of these"
        raise ValueError(
            f"The units were placed by their responses to {count} pictures, so their map is smooth "
            "by construction. Measure it on other pictures: extract others, or keep "
            f"responses.sel(image=~responses.{PLACED_ON})."
        )
