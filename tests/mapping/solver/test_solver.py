import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from hard_inputs import HARD_INPUTS
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.sparse.csgraph import maximum_bipartite_matching

import neurotopo as nt
from neurotopo.mapping.bitsets import packed, sparse_sets
from neurotopo.mapping.costs.held import Held
from neurotopo.mapping.prior.contested import allowed_pairs
from neurotopo.mapping.prior.prices import with_starting_prices
from neurotopo.mapping.solver.solve import solve

SEEDS = st.integers(0, 2**32 - 1)


def assert_as_good_as_scipy(cost, maximize=False):
    try:
        expected = scipy.optimize.linear_sum_assignment(cost, maximize)
    except ValueError:
        with pytest.raises(ValueError, match="infeasible"):
            nt.linear_sum_assignment(cost, maximize)
        return
    rows, columns = nt.linear_sum_assignment(cost, maximize, progress=False)
    assert len(set(columns)) == len(columns) == min(cost.shape)
    assert (np.diff(rows) > 0).all()
    ours, theirs = (cost[pairs].astype(np.longdouble) for pairs in ((rows, columns), expected))
    assert abs(ours.sum() - theirs.sum()) <= 1e-13 * np.abs(theirs).sum()


@pytest.fixture(scope="module", autouse=True)
def auction_however_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("neurotopo.mapping.solver.solve._LEAST_AUCTION", 0)
        yield


def contest(allowed, previous=None):
    n, m = allowed.shape
    previous = np.arange(n) if previous is None else previous
    return allowed_pairs(sparse_sets(packed(allowed)), np.zeros(n, bool), m, previous)


def under_prior(cost, allowed, previous=None):
    costs = Held(cost, maximize=False)
    return costs.under(with_starting_prices(*contest(allowed, previous), costs))


@settings(max_examples=400)
@given(
    arrays(
        st.sampled_from([np.float32, np.float64]),
        array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=9),
        elements=st.integers(-3, 3)
        | st.integers(-(2**20), 2**20).map(lambda n: n / 64)
        | st.just(np.inf),
    ),
    st.booleans(),
)
def test_small_matrices(cost, maximize):
    assert_as_good_as_scipy(-cost if maximize else cost, maximize)


@settings(max_examples=400)
@given(st.sampled_from(list(HARD_INPUTS)), st.integers(1, 260), st.integers(1, 260), SEEDS)
def test_hard_inputs_of_any_shape(name, n, m, seed):
    assert_as_good_as_scipy(HARD_INPUTS[name](np.random.default_rng(seed), n, m))


@pytest.mark.parametrize("shape", [(1030, 1030), (1020, 1031), (300, 2100)])
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs_wider_than_a_span(name, shape):
    assert_as_good_as_scipy(HARD_INPUTS[name](np.random.default_rng(1), *shape))


@given(SEEDS, st.integers(-250, 250), st.integers(0, 30))
def test_any_scale_and_any_spread_of_scales(seed, power, spread):
    rng = np.random.default_rng(seed)
    assert_as_good_as_scipy(10.0 ** (power + spread * rng.random((90, 95))))


@given(SEEDS, st.floats(0.9, 0.995))
def test_sparse_problems_are_solved_or_found_infeasible(seed, share):
    rng = np.random.default_rng(seed)
    assert_as_good_as_scipy(
        np.where(rng.random((120, 124)) < share, np.inf, rng.random((120, 124)))
    )


def test_differences_far_below_the_auctions_last_epsilon_count():
    rng = np.random.default_rng(0)
    assert_as_good_as_scipy(rng.integers(60, size=(300, 300)) + 1e-9 * rng.random((300, 300)))


@given(SEEDS, st.integers(1, 150), st.sampled_from([0, 0, 1, 40, 900]), st.floats(0, 0.1))
def test_penalties_equal_a_second_matrix(seed, n, n_spare, density):
    rng = np.random.default_rng(seed)
    cost = rng.random((n, n + n_spare), np.float32)
    allowed = rng.random(cost.shape) < density * rng.random(n + n_spare) ** 3
    dense = cost.astype(float) + 1000 * ~allowed
    columns = solve(under_prior(cost, allowed)).column_of
    best = dense[scipy.optimize.linear_sum_assignment(dense)].sum()
    assert len(set(columns)) == n
    assert dense[np.arange(n), columns].sum() == pytest.approx(best, abs=1e-8)
    again = solve(under_prior(cost, allowed, rng.permutation(n + n_spare)[:n]))
    assert (again.column_of == columns).all()


@given(SEEDS)
def test_contested_columns_give_a_smallest_cover(seed):
    allowed = np.random.default_rng(seed).random((70, 75)) < 0.025
    *_, contested = contest(allowed)
    n_matched = (maximum_bipartite_matching(scipy.sparse.csr_array(allowed)) >= 0).sum()
    assert contested.sum() + allowed[:, ~contested].any(axis=1).sum() == n_matched


def test_two_rows_confined_to_one_column_terminate_with_one_outside():
    allowed = np.array([[True, False], [True, False]])
    costs = under_prior(np.array([[0.0, 0.5], [0.1, 0.9]]), allowed)
    assert solve(costs).column_of.tolist() == [1, 0]


def test_one_forced_pair_is_preferred_to_a_chain_of_exchanges_that_costs_more():
    """The largest matching then misleads the starting prices, which must not change the answer."""
    n = 700
    allowed = np.eye(n, dtype=bool) | np.eye(n, k=1, dtype=bool)
    cost = np.where(np.eye(n), 1.0, -1.0)
    columns = solve(under_prior(cost, allowed)).column_of
    assert columns.tolist() == [*range(1, n), 0]


def test_zero_costs_are_costs():
    assert nt.linear_sum_assignment([[0, 1], [1, 0]])[1].tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, ">f4", ">f8"])
def test_types_and_layouts_are_accepted_and_left_unchanged(dtype):
    cost = np.random.default_rng(0).integers(50, size=(60, 80)).astype(dtype)
    for view in (cost, np.asfortranarray(cost), cost[::2, ::-3]):
        before = view.copy()
        assert_as_good_as_scipy(view)
        assert_as_good_as_scipy(view, maximize=True)
        assert (view == before).all()


@pytest.mark.parametrize("shape", [(5, 2000), (2000, 5)])
@pytest.mark.parametrize(("value", "maximize"), [(np.nan, False), (-np.inf, False), (np.inf, True)])
def test_an_invalid_cost_is_located(shape, value, maximize):
    cost = np.ones(shape)
    cost[-1, -2] = value
    with pytest.raises(ValueError, match=rf"cost\[{shape[0] - 1}, {shape[1] - 2}\] is {value}"):
        nt.linear_sum_assignment(cost, maximize)


def test_other_bad_input():
    with pytest.raises(ValueError, match="2-D"):
        nt.linear_sum_assignment([1, 2])
    with pytest.raises(TypeError, match="real numbers"):
        nt.linear_sum_assignment([["a"]])
    with pytest.raises(ValueError, match="masked"):
        nt.linear_sum_assignment(np.ma.masked_equal([[1, 2], [3, 4]], 1))
    with pytest.raises(MemoryError, match=r"needs about 8,000\.0 GB"):
        nt.linear_sum_assignment(np.broadcast_to(1.0, (10**6, 10**6)))


def test_a_new_process_compiles_nothing_and_honours_ctrl_c():
    nt.linear_sum_assignment(np.random.default_rng(0).random((99, 99)))
    script = """
import signal, numpy as np, neurotopo as nt
from neurotopo.mapping.solver.paths import augment_rows
signal.signal(signal.SIGINT, signal.default_int_handler)
nt.linear_sum_assignment(np.random.rand(99, 99))
minutes_of_work = np.tile(np.random.rand(7000), (7000, 1))
print(len(augment_rows.stats.cache_misses), flush=True)
nt.linear_sum_assignment(minutes_of_work)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.readline().strip() == "0"
            assert "Solving" in process.stderr.read(10)
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
