import re

import numpy as np
import pytest
import scipy.optimize
import xarray as xr
from scipy.spatial.distance import cdist, pdist

import neurotopo as nt
from neurotopo.geometry import space_of
from neurotopo.mapping.prior.candidates import candidate_sets

SPHERE = ("sphere_x", "sphere_y", "sphere_z")


def scattered(n, seed, *, axes="xy", dim="voxel", sphere=False, hemis=False):
    rng = np.random.default_rng(seed)
    coords = {axis: (dim, rng.uniform(0, 10, n)) for axis in axes}
    if sphere:
        points = np.c_[coords["x"][1] * 9, coords["y"][1] * 9, np.full(n, 60)]
        points *= 100 / np.linalg.norm(points, axis=1, keepdims=True)
        coords |= {axis: (dim, points[:, k]) for k, axis in enumerate(SPHERE)}
    if hemis:
        coords["hemi"] = (dim, rng.choice(["lh", "rh"], n))
    return xr.DataArray(rng.normal(size=(n, 25)), coords, (dim, "image"))


def layout(side):
    return np.stack([side[axis].values for axis in "xyz" if axis in side.coords], axis=1)


def naive_distances(side):
    if "sphere_x" in side.coords:
        points = np.stack([side[axis].values for axis in SPHERE], axis=1)
        distances = 100 * np.arccos(np.clip(points @ points.T / 100**2, -1, 1))
    else:
        distances = cdist(layout(side), layout(side))
    if "hemi" in side.coords:
        distances[side.hemi.values[:, None] != side.hemi.values] = np.inf
    return distances


def naive_smooth(source, target, source_radius, target_radius, cutoff, n_iterations):
    """The algorithm as defined, with sets, dense matrices and SciPy."""
    cost = 1 - np.corrcoef(target, source)[: len(target), len(target) :]
    near_source = naive_distances(source) < source_radius
    near_target = naive_distances(target) < target_radius
    partner = dict(zip(*scipy.optimize.linear_sum_assignment(cost), strict=True))
    movement = []
    for _ in range(n_iterations):
        penalty = np.full(cost.shape, 1000.0)
        for t in range(len(target)):
            partners = {
                partner[n] for n in np.flatnonzero(near_target[t]) if n != t and n in partner
            }
            pool = np.array(
                sorted(partners.union(*(np.flatnonzero(near_source[p]) for p in partners)))
            )
            if not len(pool):
                penalty[t] = 0
                continue
            offsets = layout(source)[pool] - layout(source)[pool].mean(axis=0)
            covariance = offsets.T @ offsets / len(pool)
            if np.linalg.matrix_rank(covariance, tol=1e-9) == len(covariance):
                squared = np.einsum("ij,jk,ik->i", offsets, np.linalg.inv(covariance), offsets)
                pool = pool[np.sqrt(squared) < cutoff - 1e-7]
            penalty[t, pool] = 0
        new = dict(zip(*scipy.optimize.linear_sum_assignment(cost + penalty), strict=True))
        moves = np.array([naive_distances(source)[partner[t], new[t]] for t in new if t in partner])
        movement.append(moves[np.isfinite(moves)].mean())
        partner = new
    return partner, [penalty[pair] > 0 for pair in partner.items()], movement


@pytest.mark.parametrize(
    ("sizes", "options", "radii", "cutoff"),
    [
        ((90, 90), {}, (1.2, 1.3), 2**0.5),
        ((130, 70), {}, (1.0, 1.5), 2**0.5),
        ((70, 130), {}, (1.2, 1.0), 2),
        ((90, 90), {}, (0.65, 0.65), 2**0.5),
        ((90, 90), {}, (2, 2), 0.5),
        ((90, 80), {"axes": "xyz"}, (2.2, 2.5), 2**0.5),
        ((90, 100), {"sphere": True}, (11, 12), 2**0.5),
        ((100, 100), {"sphere": True, "hemis": True}, (14, 14), 2**0.5),
    ],
)
def test_equals_the_naive_algorithm(sizes, options, radii, cutoff):
    source, target = (scattered(n, seed, **options) for seed, n in enumerate(sizes))
    mapping = nt.assign_smooth(
        source, target, source_radius=radii[0], target_radius=radii[1], cutoff=cutoff, max_iter=4
    )
    partner, forced, movement = naive_smooth(source, target, *radii, cutoff, 4)
    assert mapping.pair_target.values.tolist() == list(partner)
    assert mapping.pair_source.values.tolist() == list(partner.values())
    assert mapping.forced.values.tolist() == forced
    np.testing.assert_allclose(mapping.movement, movement, atol=1e-5)


def test_two_targets_with_one_candidate_give_one_forced_pair():
    values = np.random.default_rng(0).normal(size=(3, 20))

    def side(x):
        return xr.DataArray(
            values, {"x": ("voxel", x), "y": ("voxel", [0] * 3)}, ("voxel", "image")
        )

    # Both outer targets have only the middle one as a neighbour, and its partner is isolated.
    mapping = nt.assign_smooth(
        side([0, 50, 1]), side([0, 1, 2]), source_radius=1.5, target_radius=1.5, max_iter=1
    )
    assert mapping.forced.sum() == 1


def test_order_of_the_input_changes_nothing():
    source, target = (
        scattered(80, seed).assign_coords(voxel=range(80), image=range(25)) for seed in (0, 1)
    )
    shuffle = np.random.default_rng(0).permutation
    options = {"source_radius": 1.5, "target_radius": 1.5, "max_iter": 5}
    first = nt.assign_smooth(source, target, **options)
    second = nt.assign_smooth(source[shuffle(80), ::-1], target[shuffle(80)], **options)
    xr.testing.assert_identical(first, second.sortby(["source", "target"]))


def test_stop_reasons():
    side, other = scattered(300, 0), scattered(300, 1)
    options = {"source_radius": 1.5, "target_radius": 1.5}
    same = nt.assign_smooth(side, side, cutoff=9, **options)
    assert (same.stop_reason, same.movement.values.tolist()) == ("repeated", [0])
    level = nt.assign_smooth(side, other, plateau=0.2, max_iter=60, **options)
    assert level.stop_reason == "plateau"
    assert level.sizes["iteration"] > 10
    assert (abs(level.movement[-10:] / level.movement[-1] - 1) < 0.2).all()
    assert not (abs(level.movement[-11:-1] / level.movement[-2] - 1) < 0.2).all()
    unconstrained = nt.assign_smooth(side, other, max_iter=0, **options)
    assert (unconstrained.pair_source == nt.assign(side, other).pair_source).all()


def test_default_radii():
    sheet, brain = scattered(3000, 0, dim="unit"), scattered(50, 1)
    mapping = nt.assign_smooth(sheet, brain, max_iter=0)
    assert mapping.target_radius == 5
    assert mapping.source_radius == pytest.approx(5 / 237 * pdist(layout(sheet)).max())


def test_diameter_on_the_sphere():
    side = scattered(200, 0, sphere=True)
    assert space_of(side).diameter() == pytest.approx(naive_distances(side).max())


def test_a_radius_too_small_suggests_one_that_works():
    source, target = scattered(80, 0), scattered(80, 1)
    with pytest.raises(ValueError, match="have no neighbour") as error:
        nt.assign_smooth(source, target, target_radius=0.1)
    suggested = float(re.search(r"Try target_radius=(.+)\.$", str(error.value))[1])
    assert nt.assign_smooth(source, target, target_radius=suggested, max_iter=1).sizes["pair"] == 80


def test_positions_and_options_are_checked():
    side = scattered(40, 0)
    with pytest.raises(ValueError, match="source has no coordinates 'x' and 'y'"):
        nt.assign_smooth(side.drop_vars("x"), side)
    with pytest.raises(ValueError, match="only 3 of the target's 40"):
        nt.assign_smooth(side, side.assign_coords(x=side.x.where(side.voxel < 3).variable))
    holed = side.assign_coords(x=side.x.where(side.voxel != 3).variable)
    assert nt.assign_smooth(holed, side, max_iter=1).source_left_out[3] == "no position"
    for name, value in {"cutoff": 0, "max_iter": 2.5, "source_radius": -1, "plateau": 3}.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            nt.assign_smooth(side, side, **{name: value})


def test_a_checkpoint_resumes_its_own_problem_only(tmp_path, monkeypatch):
    source, target = scattered(80, 0), scattered(80, 1)
    options = {"source_radius": 1.5, "target_radius": 1.5, "max_iter": 6}
    expected, calls = nt.assign_smooth(source, target, **options), []

    def interrupted_once(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return candidate_sets(*arguments)

    monkeypatch.setattr("neurotopo.mapping.prior.iterations.candidate_sets", interrupted_once)
    saving = {**options, "checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        nt.assign_smooth(source, target, **saving)
    xr.testing.assert_identical(nt.assign_smooth(source, target, **saving), expected)
    assert len(calls) == 5 + 2
    other = target.copy(data=-target.values)
    xr.testing.assert_identical(
        nt.assign_smooth(source, other, **saving), nt.assign_smooth(source, other, **options)
    )
    n_calls = len(calls)
    xr.testing.assert_identical(nt.assign_smooth(source, target, **saving), expected)
    assert len(calls) == n_calls  # the other problem did not destroy it
    (tmp_path / "checkpoint").write_text("my notes")
    with pytest.raises(FileExistsError, match="no checkpoint"):
        nt.assign_smooth(source, target, **saving)
