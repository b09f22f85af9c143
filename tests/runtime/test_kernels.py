from pathlib import Path

from numba.core.caching import _CacheLocator

import neurotopo
from neurotopo.runtime.kernels import kernel


def test_a_kernel_compiles_where_no_folder_can_be_written(monkeypatch):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(_CacheLocator, "ensure_cache_path", read_only)

    @kernel()
    def twice(number):
        return 2 * number

    assert twice(21) == 42 and twice.stats.cache_path is None


def test_nothing_else_compiles():
    sources = Path(neurotopo.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "njit" in path.read_text("utf-8")] == ["kernels.py"]
