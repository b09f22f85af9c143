import matplotlib.pyplot as plt
import numpy as np
import pytest
from trees import write_nifti

import neurotopo as nt


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("has_grid", [True, False])
def test_each_voxel_is_drawn_at_its_place(tmp_path, flip, has_grid):
    values = np.zeros((6, 5, 4), "f4")
    values[4, 1, 2] = 1
    path = write_nifti(tmp_path / "a.nii", values, np.diag([2.0 * flip, 3, 4, 1]))
    volume = nt.open_responses(path)[:, 0]
    ax = nt.plot_volume(volume if has_grid else volume.drop_vars("grid"), slices=[4, 8], cmap="bwr")
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3]
    lower, upper = [each for each in ax.figure.axes if each.images]

    def color_at(cut, *mm):
        column, row = cut.transData.transform(mm).astype(int)
        return pixels[row, column].tolist()

    assert color_at(upper, 8 * flip, 3) == [255, 0, 0]
    assert color_at(lower, 8 * flip, 3) == color_at(upper, 6 * flip, 3) == [0, 0, 255]
    with pytest.raises(ValueError, match="plot_volume"):
        nt.plot_sheet(volume)
    plt.close("all")
