import dask.array as da
import numpy as np
import pytest
import xarray as xr
from himalaya.ridge import RidgeCV
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import neurotopo as nt
from neurotopo.analysis.encoding.folds import plan_split
from neurotopo.schema.independence.dependence import Dependence

ALPHAS = np.logspace(-1, 4, 8)
pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


def problem(n_images=120, n_units=15, n_voxels=12, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_images, n_units)) * rng.uniform(0.3, 3, n_units) + 5
    y = x @ rng.normal(size=(n_units, n_voxels)) / np.sqrt(n_units)
    y += rng.normal(size=y.shape) * np.geomspace(0.3, 8, n_voxels)
    coords = {"image": np.arange(n_images), "run": ("image", np.arange(n_images) % 4)}
    return xr.DataArray(x, coords, ("image", "unit")), xr.DataArray(y, coords, ("image", "voxel"))


@pytest.mark.parametrize(
    ("n_images", "n_units", "n_components"),
    [(120, 15, None), (120, 200, None), (120, 15, 6), (120, 200, 10), (400, 150, None)],
)
def test_agrees_with_scikit_learn(n_images, n_units, n_components):
    features, brain = problem(n_images, n_units)
    n = n_images - 30
    options = dict(alphas=ALPHAS, n_components=n_components, folds="run", keep_model=True)
    result = nt.encode(features, brain, test=range(n, n_images), **options)
    x, y = features.values, brain.values
    if n_components:
        x = PCA(n_components, svd_solver="full").fit(x[:n]).transform(x)
    folds = PredefinedSplit(brain.run[:n])
    guesses = [cross_val_predict(Ridge(alpha), x[:n], y[:n], cv=folds) for alpha in ALPHAS]
    cv_r2 = np.array([r2_score(y[:n], guess, multioutput="raw_values") for guess in guesses])
    alpha = ALPHAS[cv_r2.argmax(axis=0)]
    predicted = Ridge(alpha).fit(x[:n], y[:n]).predict(x[n:])

    assert len(set(alpha)) > 1
    np.testing.assert_array_equal(result.alpha, alpha)
    np.testing.assert_allclose(result.cv_r2, cv_r2.max(axis=0), atol=1e-9)
    np.testing.assert_allclose(result.predictions, predicted, atol=1e-8)
    np.testing.assert_allclose(result.r2, r2_score(y[n:], predicted, multioutput="raw_values"))
    np.testing.assert_allclose(result.r, xr.corr(brain[n:], result.predictions, "image"))
    applied = features.values[n:] @ result.weights.values + result.intercept.values
    np.testing.assert_allclose(applied, predicted, atol=1e-8)


@pytest.mark.parametrize(("dtype", "atol"), [("f8", 1e-9), ("f4", 1e-5)])
@pytest.mark.parametrize("unevenness", [0, 1e-9, 1e-7, 1e-4])
@pytest.mark.parametrize("whitened", [[0, 1, 2, 3], [1, 2, 3]])
def test_whitened_features_whose_eigenvalues_tie(whitened, unevenness, dtype, atol):
    features, brain = problem(130, 60)
    x, y = features.values[:100], brain.values[:100]
    rows = np.isin(brain.run[:100], whitened)  # all, or those that one fold is fitted on
    _, lengths, axes = np.linalg.svd(x[rows] - x[rows].mean(0), False)
    x[:] = 10 * (x - x[rows].mean(0)) @ axes.T / lengths * (1 + unevenness * np.arange(60))
    folds = PredefinedSplit(brain.run[:100])
    guesses = [cross_val_predict(Ridge(alpha), x, y, cv=folds) for alpha in ALPHAS]
    expected = np.max([r2_score(y, guess, multioutput="raw_values") for guess in guesses], axis=0)
    options = dict(test=range(100, 130), alphas=ALPHAS, n_components=None, folds="run", warn=False)
    result = nt.encode(features, brain.astype(dtype), **options)
    np.testing.assert_allclose(result.cv_r2, expected, atol=atol)


def with_run_offsets(n_units, run):
    features, brain = problem(len(run), n_units)
    rng = np.random.default_rng(1)
    return [
        (side + 9 * rng.normal(size=(run.max() + 1, side.shape[1]))[run]).assign_coords(
            run=("image", run), fold=("image", np.arange(len(run)) % 4), serial=False
        )
        for side in (features, brain)
    ]


@pytest.mark.parametrize("n_units", [15, 200])
def test_each_fold_finds_the_runs_offsets_from_its_own_rows(n_units):
    run = np.arange(120) // 10
    features, brain = with_run_offsets(n_units, run)
    result = nt.encode(features, brain, test=range(100, 120), alphas=ALPHAS, folds="fold")
    x, y, run, errors, baseline = features.values[:100], brain.values[:100], run[:100], 0, 0
    for fit, held in PredefinedSplit(brain.fold[:100]).split():
        dx, dy = (v - np.array([v[fit][run[fit] == r].mean(0) for r in run]) for v in (x, y))
        guesses = np.array([Ridge(a).fit(dx[fit], dy[fit]).predict(dx[held]) for a in ALPHAS])
        errors += ((guesses - dy[held]) ** 2).sum(axis=1)
        baseline += (dy[held] ** 2).sum(axis=0)
    np.testing.assert_array_equal(result.alpha, ALPHAS[errors.argmin(axis=0)])
    np.testing.assert_allclose(result.cv_r2, 1 - errors.min(axis=0) / baseline, atol=1e-9)


def test_run_offsets_do_not_make_a_wide_layer_of_noise_the_best():
    run = np.arange(240) // 10
    features, brain = with_run_offsets(10, run)
    noise = np.random.default_rng(2).normal(size=(240, 1000))
    noise = features[:, [0] * 1000].copy(data=noise + 3 * noise[run])
    layers = xr.concat([features, noise], "unit")
    layers["layer"] = ("unit", ["true"] * 10 + ["noise"] * 1000)
    result = nt.encode(layers, brain[:, :8], test=range(200, 240))
    assert (result.best_layer == "true").all()
    assert abs(result.cv_r2_by_layer.sel(layer="noise").mean()) < 0.03


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_one_loud_unit_does_not_silence_the_others(dtype):
    features, brain = problem(400)
    expected = nt.encode(features, brain, test=range(300, 400))
    features[:, 0] *= 1e4
    result = nt.encode(features.astype(dtype), brain.astype(dtype), test=range(300, 400))
    np.testing.assert_allclose(result.r2, expected.r2, atol=0.03)


def test_agrees_with_himalaya():
    features, brain = problem(430)
    result = nt.encode(features, brain, test=range(400, 430), alphas=ALPHAS, folds="run")
    peer = RidgeCV(ALPHAS, fit_intercept=True, cv=PredefinedSplit(brain.run[:400]))
    predicted = peer.fit(features.values[:400], brain.values[:400]).predict(features.values[400:])
    np.testing.assert_allclose(result.alpha, peer.best_alphas_)
    np.testing.assert_allclose(
        result.r2, r2_score(brain[400:], predicted, multioutput="raw_values")
    )


def test_adding_a_constant_changes_only_the_intercept():
    features, brain = problem(30, 5, 3)
    plain, raised = (
        nt.encode(features, y, test=range(24, 30), n_components=None, keep_model=True)
        for y in (brain, brain + 100)
    )
    xr.testing.assert_allclose(
        plain[["weights", "alpha", "r2"]], raised[["weights", "alpha", "r2"]]
    )
    xr.testing.assert_allclose(plain.predictions + 100, raised.predictions)


def test_no_penalty_is_least_squares_even_with_duplicate_and_dead_units():
    features, brain = problem()
    features[:, 0], features[:, 1] = features[:, 2], 7
    result = nt.encode(features, brain, test=range(90, 120), alphas=0, keep_model=True)
    expected = LinearRegression().fit(features.values[:90], brain.values[:90]).coef_.T
    np.testing.assert_allclose(result.weights, expected, atol=1e-8)
    assert not result.alpha_at_edge.any()


@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
def test_single_precision_and_the_default_penalties_work_at_any_scale(scale):
    features, brain = problem()
    expected = nt.encode(features, brain, test=0.25)
    result = nt.encode((features * scale).astype("f4"), (brain / scale).astype("f4"), test=0.25)
    np.testing.assert_allclose(result.r2, expected.r2, atol=1e-4)


def test_order_laziness_and_the_form_of_test_do_not_matter(tmp_path):
    features, brain = problem()
    expected = nt.encode(features, brain, test=range(90, 120), keep_model=True)
    order = np.random.default_rng(0).permutation(120)
    mask = (brain.image >= 90)[::-1]
    result = nt.encode(features[order].chunk(image=50), brain[::-1].T, test=mask, keep_model=True)
    xr.testing.assert_allclose(result, expected)
    assert nt.load(nt.save(result, tmp_path / "result")).compute().identical(result)


@pytest.mark.parametrize("n_others", [10, 60])
def test_pca_on_a_separate_image_set(n_others):
    (features, brain), others = problem(), problem(n_others, seed=1)[0]
    options = dict(test=range(90, 120), alphas=ALPHAS, n_components=4)
    reordered = others.assign_coords(unit=range(15))[:, ::-1]
    result = nt.encode(features, brain, pca_features=reordered, **options)
    reduced = PCA(4).fit(others.values).transform(features.values)
    expected = nt.encode(features[:, :4].copy(data=reduced), brain, **options)
    xr.testing.assert_allclose(result, expected)
    with pytest.raises(ValueError, match="includes 30 of the test images"):
        nt.encode(features, brain, pca_features=features, **options)


def test_the_best_layer_is_chosen_without_the_test_images():
    features = problem(n_units=4)[0].assign_coords(layer=("unit", ["b", "b", "a", "a"]))
    x = features.values
    # The first voxel follows layer b in training, and layer a in the test.
    y = np.c_[np.r_[x[:90, 0], x[90:, 2]], x[:, 3], x[:, 2]]
    brain = xr.DataArray(y, {"roi": ("voxel", ["p", "q", "q"])}, ("image", "voxel"))
    result = nt.encode(features, brain, test=range(90, 120), keep_model=True)
    assert result.best_layer.values.tolist() == ["b", "a", "a"]
    assert result.r_by_layer.sel(layer="b")[0] == result.r[0] < 0.5
    applied = x[90:] @ result.weights.values + result.intercept.values
    np.testing.assert_allclose(applied, result.predictions)
    alone = nt.encode(features[:, 2:], brain, test=range(90, 120))
    np.testing.assert_allclose(result.r2_by_layer.sel(layer="a"), alone.r2)
    for by, layers in (("roi", "baa"), ("all", "aaa")):
        chosen = nt.encode(features, brain, test=range(90, 120), best_layer=by).best_layer
        assert "".join(chosen.values) == layers
    assert "layer" not in nt.encode(features, brain, test=0.2, best_layer=None).dims


@pytest.mark.parametrize("is_stated", [True, False])
def test_repeats_never_straddle_a_split(is_stated):
    features, brain = problem()
    stimulus = np.arange(120) % 30
    if is_stated:
        brain = brain.assign_coords(stimulus=("image", stimulus))
    else:
        features = features.copy(data=features.values[stimulus])
    dependence = Dependence.of(features.T, brain.T, same_pictures=features.T)
    split = plan_split(dependence, test=0.2, folds=5, seed=0)
    parts = [split.test, *np.split(split.train, np.cumsum(split.fold_sizes)[:-1])]
    assert len(split.test) == 24 and sum(len(set(stimulus[part])) for part in parts) == 30
    with pytest.raises(ValueError, match="repeat a stimulus"):
        nt.encode(features, brain, test=range(100, 120))
    with pytest.raises(ValueError, match="different folds"):
        nt.encode(features, brain, test=0.2, folds="run")


def test_a_penalty_at_the_edge_is_reported():
    features, brain = problem()
    with pytest.warns(UserWarning, match="12 of 12 voxels took a penalty at the edge"):
        result = nt.encode(features, brain[:, [0] * 12], test=0.2, alphas=[1e5, 1e3, 1e4])
    assert (result.alpha == 1e3).all() and result.alpha_at_edge.all()
    result = nt.encode(features, brain, test=0.2, alphas=ALPHAS)
    np.testing.assert_array_equal(result.alpha_at_edge, result.alpha.isin(ALPHAS[[0, -1]]))


def test_ceilings_and_undefined_scores():
    features, brain = problem(n_voxels=5)
    brain[3, 1], brain[:90, 2], brain[90:, 3] = np.nan, 0.1, 0.1
    repeats = ("image", np.repeat([1, 3], [90, 30]))
    brain = brain.assign_coords(ncsnr=("voxel", [1, 1, 1, 1, 0]), n_repeats=repeats)
    table = nt.encode(features, brain, test=range(90, 120)).to_dataframe()
    assert table.r2_normalized[0] == pytest.approx(table.r2[0] / 0.75)
    assert table.r_normalized[0] == pytest.approx(table.r[0] / np.sqrt(0.75))
    assert table.r2.isna().tolist() == [False, True, True, True, False]
    assert table.r2_normalized[1:].isna().all()
    reasons = [
        "missing values",
        "constant",
        "constant on the test images",
        "zero or unknown ceiling",
    ]
    assert table.reason.tolist() == ["", *reasons]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": [1, 2, 500]}, "500"),
        ({"test": []}, "at least 3"),
        ({"test": range(120)}, "at least 3"),
        ({"test": np.arange(120) > 90}, "list of image labels"),
        ({"alphas": [-1, 1]}, "alphas"),
        ({"n_components": 0}, "n_components"),
        ({"folds": 500}, "fewer folds"),
        ({"folds": "session"}, "coordinate on 'image'"),
        ({"best_layer": "roi"}, "'roi'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nt.encode(*problem(), **{"test": 0.2} | options)


def test_bad_data():
    features, brain = problem()
    with pytest.raises(ValueError, match="1 units of features have missing"):
        nt.encode(features.where(features.unit != 3), brain, test=0.2)
    with pytest.raises(ValueError, match="No voxel"):
        nt.encode(features, brain.where(brain.image > 0), test=0.2)
    labelled = features.assign_coords(stimulus=("image", range(120)))
    with pytest.raises(ValueError, match="No unit of features varies"):
        nt.encode(xr.full_like(labelled, 0.1), brain, test=0.2)
    huge = xr.DataArray(da.zeros((200_000, 200_000)), dims=("image", "unit"))
    huge = huge.assign_coords(stimulus=("image", np.arange(200_000)))
    with pytest.raises(MemoryError, match="fewer components"):
        nt.encode(huge, huge.rename(unit="voxel"), test=0.2)


def test_subject_ceiling_predicts_from_the_others_in_the_same_region(tmp_path):
    brains = nt.simulate(n_subjects=3, n_images=80)[::12]
    brains[0, :, 0] = np.nan
    brains.coords["roi"] = ("voxel", [*brains.roi.values[:-1], ""])
    result = nt.subject_ceiling(brains, test=range(60, 80), alphas=ALPHAS)
    region = brains[(brains.roi == brains.roi[0]).values]
    others = np.concatenate([region.sel(subject=1)[1:], region.sel(subject=3)])
    features = xr.DataArray(others, dims=("unit", "image"))
    expected = nt.encode(features, region.sel(subject=2), test=range(60, 80), alphas=ALPHAS)
    own = result.sel(subject=2, voxel=region.voxel.values)
    np.testing.assert_allclose(own.r2_normalized, expected.r2_normalized, atol=1e-5)
    assert result.reason.values[0, [0, -1]].tolist() == ["missing values", "no region"]
    assert nt.load(nt.save(result, tmp_path / "result")).compute().identical(result)
    with pytest.raises(ValueError, match="two or more subjects"):
        nt.subject_ceiling(brains.sel(subject=1), test=0.2)
