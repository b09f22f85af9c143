"""Wherever the costs come from, the assignment is the optimum."""

import threading
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import scipy.optimize
import xarray as xr
from distributed import Client
from hard_inputs import HARD_SIDES
from hypothesis import given, settings
from hypothesis import strategies as st

import neurotopo as nt
from neurotopo.mapping.costs import cluster
from neurotopo.mapping.costs.budget import Budget, Needs
from neurotopo.mapping.costs.recomputed import Recomputed

TINY = {"memory": "1kB", "progress": False}
SHAPES = [(1030, 1030), (1020, 1031), (2100, 300)]


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(cluster, "_PRODUCTS_WORTH_A_TASK", 10**6)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, **options) as running:
        yield running


@pytest.fixture(params=["blocks", "cluster", "device"])
def engine(request, monkeypatch):
    monkeypatch.setattr(Recomputed, "matrix", lambda *_: pytest.fail("held a matrix"))
    if request.param == "cluster":
        request.getfixturevalue("client")
    if request.param == "device":
        pytest.importorskip("torch")
        return TINY | {"device": "cpu"}
    return TINY


def labelled(values):
    return xr.DataArray(values, dims=("voxel", "image"))


def placed(values, seed):
    x, y = np.random.default_rng(seed).uniform(0, len(values) ** 0.5, (2, len(values)))
    return labelled(values).assign_coords(x=("voxel", x), y=("voxel", y))


def assert_optimal(target, source, **options):
    mapping = nt.assign(labelled(source), labelled(target), **options)
    r = np.corrcoef(target, source)[: len(target), len(target) :]
    found = r[mapping.pair_target, mapping.pair_source]
    assert len(set(mapping.pair_source.values)) == len(found) == min(r.shape)
    np.testing.assert_allclose(mapping.r, found, atol=1e-6)
    best = r[scipy.optimize.linear_sum_assignment(r, maximize=True)]
    assert found.mean() == pytest.approx(best.mean(), abs=2e-7)  # a float32's precision


@pytest.mark.parametrize("name", HARD_SIDES)
def test_hard_inputs(name, engine):
    for shape in SHAPES:
        assert_optimal(*HARD_SIDES[name](np.random.default_rng(1), *shape), **engine)


@settings(max_examples=100)
@given(st.sampled_from(list(HARD_SIDES)), st.integers(1, 600), st.integers(1, 600), st.integers(0))
def test_hard_inputs_of_any_shape_without_a_matrix(name, n, m, seed):
    assert_optimal(*HARD_SIDES[name](np.random.default_rng(seed), n, m), **TINY)


@pytest.mark.parametrize(
    ("sizes", "radius"),
    [((1500, 1500), 1.5), ((400, 4000), 1.2), ((4000, 900), 2), ((900, 900), 6)],
)
def test_a_smooth_mapping_is_the_same(sizes, radius, request):
    sides = HARD_SIDES["noise"](np.random.default_rng(0), *sizes)
    source, target = placed(sides[0], 1), placed(sides[1], 2)
    options = {"source_radius": radius, "target_radius": radius, "max_iter": 4}
    held = nt.assign_smooth(source, target, **options)
    xr.testing.assert_allclose(nt.assign_smooth(source, target, **options, **TINY), held, atol=1e-6)


def test_smooth_mappings_and_their_nulls_run_on_every_engine(engine, monkeypatch):
    source, target = (placed(np.random.default_rng(k).normal(size=(500, 30)), k) for k in (0, 1))
    options = {"source_radius": 2, "target_radius": 2, "max_iter": 2}

    def mapped_and_tested(**resources):
        mapping = nt.assign_smooth(source, target, **options, **resources)
        return nt.null_mappings(
            mapping, source, target, lambda m: m.r.mean(), n_replicates=2, **resources
        ).replicates

    found = mapped_and_tested(**engine)
    monkeypatch.undo()
    xr.testing.assert_allclose(found, mapped_and_tested(), atol=1e-6)


def test_a_device_may_fill_a_held_matrix_and_keeps_full_precision():
    torch = pytest.importorskip("torch")
    source, target = (placed(np.random.default_rng(k).normal(size=(500, 30)), k) for k in (0, 1))
    options = {"source_radius": 2, "target_radius": 2, "max_iter": 2}
    with torch.autocast("cpu", torch.bfloat16):
        found = nt.assign_smooth(source, target, **options, device="cpu")
    xr.testing.assert_allclose(found, nt.assign_smooth(source, target, **options), atol=1e-6)
    with pytest.raises(ValueError, match="device must be one that torch can use here"):
        nt.assign(source, target, device="cuda:99")


def test_each_worker_gets_each_side_once_and_does_a_share(client, monkeypatch):
    sent, threads, scatter, screen = Counter(), set(), client.scatter, cluster.screen_block

    def counting(sides, workers, **options):
        sent.update(workers)
        return scatter(sides, workers=workers, **options)

    def watched(*arguments):
        threads.add(threading.get_ident())
        return screen(*arguments)

    monkeypatch.setattr(client, "scatter", counting)
    monkeypatch.setattr(cluster, "screen_block", watched)
    assert_optimal(*HARD_SIDES["hub columns"](np.random.default_rng(0), 1000, 1000), **TINY)
    assert list(sent.values()) == [1, 1] and len(threads) == 2


def test_blocks_that_workers_lose_are_done_at_home(client, monkeypatch):
    def failing(*_):
        raise MemoryError

    monkeypatch.setattr(cluster, "screen_block", failing)
    assert_optimal(*HARD_SIDES["noise"](np.random.default_rng(0), 600, 600), **TINY)


def test_a_mapping_within_a_task_starts_no_tasks(client):
    assert cluster.current_client() is client
    assert client.submit(cluster.current_client).result() is None


def test_the_budget_decides():
    paper = Needs(25_088, 19_165, 412, prior=2e8)
    assert Budget(3e9).engine(paper).holds and not Budget(1e9).engine(paper).holds
    assert not Budget(3e9).engine(paper, n_matrices=2).holds
    assert not Budget(4e9).engine(Needs(163_842, 163_842, 412)).holds


@pytest.mark.parametrize(
    ("shape", "radius", "megabytes"), [((300, 9000), 2, 210), ((5000, 20), 60, 90)]
)
def test_the_budget_is_kept(shape, radius, megabytes):
    source, target = (placed(np.random.default_rng(k).normal(size=shape), k) for k in (0, 1))
    options = {"source_radius": 2, "target_radius": radius, "max_iter": 1, "progress": False}
    nt.assign_smooth(
        source[:300, :20], target[:300, :20], source_radius=9, target_radius=9
    )  # compiles
    tracemalloc.start()
    try:
        nt.assign_smooth(source, target, **options, memory=f"{megabytes}MB")
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("memory", ["4", "lots", "-1GB", 0, 4, True, "", "GB", "1.2.3GB"])
def test_an_unclear_budget_is_refused(memory):
    side = labelled(np.eye(4))
    with pytest.raises(ValueError, match="memory must be a size such as '2GB'"):
        nt.assign(side, side, memory=memory)


def test_a_lazy_side_is_read_in_slabs(monkeypatch):
    values = np.random.default_rng(0).normal(size=(2, 3000, 20))
    values[0, ::7], values[1, 5, 3] = 1, np.nan
    source, target = (labelled(own).assign_coords(voxel=range(3000, 0, -1)) for own in values)
    expected = nt.assign(source, target)
    for module in ("population", "problem"):
        monkeypatch.setattr(f"neurotopo.mapping.{module}.SLAB_BYTES", 50_000)
    xr.testing.assert_identical(nt.assign(source.chunk(voxel=130), target.chunk(7000)), expected)
