import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from neurotopo import models
from neurotopo.models.sheets.sheet import Sheet, Windows, with_neighborhoods
from neurotopo.models.sheets.swaps import try_swaps


def test_resnet18_has_the_published_sheets():
    sheets = models.topographic_resnet18().sheets
    assert [len(sheet.positions) for sheet in sheets.values()] == [
        *[200_704] * 2, *[100_352] * 2, *[50_176] * 2, *[25_088] * 2,
    ]  # fmt: skip
    windows = [0.0792, 0.0792, 1.084, 1.084, 2.273, 1.818, 4.545, 4.545]
    np.testing.assert_allclose([sheet.window for sheet in sheets.values()], windows, rtol=1e-3)
    sides = [np.ptp(sheet.positions, axis=0).mean() for sheet in sheets.values()]
    np.testing.assert_allclose(sides, [4, 4, 24.5, 24.5, 20, 16, 10, 10], rtol=2e-3)
    last = sheets["layer4.1"].positions
    assert 12.4 < pdist(last[np.hypot(*(last - 5).T) > 5.5]).max() < 13.4  # the paper's is 12.9


def test_units_start_in_their_tiles_with_columns_along_x():
    sheet = models.retinotopic_sheet((200, 3, 5), side=6, overlap=0.5, noise=0)
    tiles = sheet.positions.reshape(200, 3, 5, 2)
    np.testing.assert_allclose(tiles[..., 0].min(axis=(0, 1)), [0, 1, 2, 3, 4], atol=0.05)
    np.testing.assert_allclose(tiles[..., 0].max(axis=(0, 1)), [2, 3, 4, 5, 6], atol=0.05)
    np.testing.assert_allclose(tiles[..., 1].min(axis=(0, 2)), [0, 1.5, 3], atol=0.05)
    np.testing.assert_allclose(tiles[..., 1].max(axis=(0, 2)), [3, 4.5, 6], atol=0.05)


def test_noise_blurs_the_tiles_and_keeps_the_range():
    exact, noisy = (
        models.retinotopic_sheet((64, 8, 8), side=40, overlap=0.1, noise=n).positions
        for n in (0, 0.3)
    )
    np.testing.assert_allclose([noisy.min(0), noisy.max(0)], [exact.min(0), exact.max(0)])
    residual = noisy[:, 0] - np.polyval(np.polyfit(exact[:, 0], noisy[:, 0], 1), exact[:, 0])
    assert residual.std() == pytest.approx(0.3, abs=0.02)


def test_local_shuffle_permutes_positions_nearby():
    sheet = models.retinotopic_sheet((32, 8, 8), side=10, overlap=0.2)
    shuffled = models.shuffle_locally(sheet).positions
    assert sorted(map(tuple, shuffled)) == sorted(map(tuple, sheet.positions))
    moves = np.abs(shuffled - sheet.positions).max(axis=1)
    assert moves.max() < sheet.window
    assert (moves > 0).mean() > 0.9


def test_windows_hold_exactly_the_units_inside():
    sheet = models.retinotopic_sheet((16, 6, 6), side=10, overlap=0.4)
    windows, rng = Windows(sheet), np.random.default_rng(0)
    for _ in range(50):
        corner = windows.draw_corner(rng)
        assert (corner >= sheet.positions.min(0)).all()
        assert (corner + sheet.window <= sheet.positions.max(0)).all()
        inside = ((sheet.positions >= corner) & (sheet.positions < corner + sheet.window)).all(1)
        assert set(windows.members(corner)) == set(np.flatnonzero(inside))


@pytest.mark.parametrize(
    ("n_channels", "least", "most"), [(12, 25, 25), (64, 26, 200), (900, 500, 500)]
)
def test_neighborhoods_are_distinct_units_of_one_window(n_channels, least, most):
    sheet = models.retinotopic_sheet((n_channels, 6, 6), side=10, overlap=0.4)
    members = with_neighborhoods(sheet, count=200).neighborhoods
    assert least <= members.shape[1] <= most
    assert least == 25 or len(members) >= 189
    assert (np.diff(np.sort(members), axis=1) > 0).all()
    assert np.ptp(sheet.positions[members], axis=1).max() < sheet.window


def test_sheets_too_sparse_are_refused():
    sheet = models.retinotopic_sheet((1, 6, 6), side=10, overlap=0)
    with pytest.raises(ValueError, match="needs 25 units"):
        with_neighborhoods(sheet, count=10)
    with pytest.raises(ValueError, match="fewer than 5"):
        models.swap_optimize(Sheet(sheet.shape, sheet.positions, 1e-3), np.eye(36))


def test_swaps_decide_as_the_loss_written_out_does():
    rng = np.random.default_rng(0)
    correlations = np.corrcoef(rng.normal(size=(40, 8))).astype("f4")
    correlations[:2] = correlations[:, :2] = 0  # two dead units, whose swap gains nothing
    start = rng.random((40, 2), "f4") * 4
    pairs = np.array([(0, 1), *(rng.choice(40, 2, replace=False) for _ in range(400))])

    def loss(positions, pair):
        closeness = 1 / (1 + cdist(positions[pair], positions))
        with np.errstate(invalid="ignore"):
            return (1 - np.corrcoef(correlations[pair].ravel(), closeness.ravel())[0, 1]) / 2

    expected = start.copy()
    for pair in pairs:
        swapped = expected.copy()
        swapped[pair] = expected[pair[::-1]]
        if loss(swapped, pair) < loss(expected, pair):
            expected = swapped
    moved_to = try_swaps(correlations, *np.ascontiguousarray(start.T), pairs)
    assert (expected != start).any(axis=1).sum() > 30
    np.testing.assert_array_equal(start[moved_to], expected)


def test_swap_optimisation_gathers_units_that_respond_alike():
    rng = np.random.default_rng(0)
    sheet = models.retinotopic_sheet((150, 3, 3), side=10, overlap=0.7)
    kind = rng.integers(4, size=1350)
    responses = rng.normal(size=(4, 30))[kind] + 0.5 * rng.normal(size=(1350, 30))
    responses[:20] = 0.1
    result, again = (models.swap_optimize(sheet, responses, n_attempts=150_000) for _ in range(2))

    def like_neighbours(positions):
        return (kind[cdist(positions, positions).argsort(axis=1)[:, 1]] == kind).mean()

    assert like_neighbours(sheet.positions) < 0.3
    assert like_neighbours(result.positions) > 0.7
    assert sorted(map(tuple, result.positions)) == sorted(map(tuple, sheet.positions))
    np.testing.assert_array_equal(result.positions, again.positions)


def test_gratings_have_the_stated_frequencies_and_orientations():
    stimuli = models.gratings(112)
    assert stimuli.shape == (640, 112, 112, 3)
    np.testing.assert_allclose(np.unique(stimuli.frequency) * 2, 5.5 + 13.0625 * np.arange(8))
    for grating in stimuli[31::83]:
        red = grating.values[..., 0].astype(float)
        spectrum = np.abs(np.fft.rfft2(red - red.mean(), s=(896, 896)))
        down, right = np.unravel_index(spectrum.argmax(), spectrum.shape)
        up = -np.fft.fftfreq(896, 1 / 896)[down]
        assert np.hypot(up, right) / 8 == pytest.approx(float(grating.frequency), abs=0.2)
        assert np.degrees(np.arctan2(up, right)) % 180 == pytest.approx(
            float(grating.orientation), abs=2
        )
        green = red if grating.color == "black/white" else 255 - red
        np.testing.assert_allclose(grating[..., 1], green, atol=1)
