import dask.array as da
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from neurotopo.runtime import threads


def blas_threads(*_):
    return {own["num_threads"] for own in threadpool_info() if "numpy" in own["filepath"]}


def test_blas_has_one_thread_inside_and_gets_the_rest_back(monkeypatch):
    def task(block):
        threads.map_ranges(blas_threads, 4, step=1)
        return block

    monkeypatch.setattr(threads, "n_threads", lambda: 2)
    with threadpool_limits(2):
        assert threads.map_ranges(blas_threads, 2, step=1) == [{1}, {1}]
        assert blas_threads() == {2}
        da.ones(8, chunks=1).map_blocks(task, meta=np.empty(0)).compute(scheduler="threads")
        assert blas_threads() == {2}
