import threading

from threadpoolctl import threadpool_info, threadpool_limits

from neurotopo.runtime.threads import one_blas_thread


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if "numpy" in own["filepath"]}


def test_blas_gets_its_threads_back_when_the_first_in_is_not_the_last_out():
    is_inside, may_leave = threading.Event(), threading.Event()

    def stay():
        with one_blas_thread():
            is_inside.set()
            may_leave.wait()

    with threadpool_limits(2):
        before, other = blas_threads(), threading.Thread(target=stay)
        with one_blas_thread():
            other.start()
            is_inside.wait()
        meanwhile = blas_threads()
        may_leave.set()
        other.join()
        assert (meanwhile, blas_threads()) == ({1}, before)
