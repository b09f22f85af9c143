import os
import re
import signal
import subprocess
import sys

import fsspec
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from trees import write_mgh, write_nsd

import neurotopo as nt
from neurotopo.datasets.nsd import session_files
from neurotopo.datasets.nsd.session_files import SessionFile


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROTOPO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NSD_ROOT", str(tmp_path / "nsd"))
    return write_nsd(tmp_path / "nsd", n_vertices=4500)


@pytest.fixture
def reads(monkeypatch):
    """The names of the raw files whose values are read."""
    names, read = [], SessionFile.read

    def recorded(file, indices):
        names.append(file.relative.rsplit("/", 1)[-1])
        return read(file, indices)

    monkeypatch.setattr(SessionFile, "read", recorded)
    return names


def test_each_file_is_read_once_and_the_copy_serves_subsets(tree, reads):
    requests = [{}, {"hemi": "rh", "roi": "lateral", "min_ceiling": 0.3}]
    expected = [nt.open_nsd(1, **options).compute() for options in requests]
    reads.clear()
    nt.ingest_nsd(1)
    nt.ingest_nsd(1, roi="ventral")
    for options, raw in zip(requests, expected, strict=True):
        xr.testing.assert_identical(nt.open_nsd(1, **options), raw)
    assert len(reads) == len(set(reads)) == 80
    assert nt.open_nsd(1).chunksizes["image"] == (80,)


@pytest.mark.parametrize("other", [{"roi": "lateral"}, {"sessions": [1, 2]}, {"zscore": False}])
def test_a_copy_of_something_else_is_not_used(tree, reads, other):
    nt.ingest_nsd(1, hemi="lh", roi="ventral")
    reads.clear()
    nt.open_nsd(1, **{"hemi": "lh", "roi": "ventral", **other}).compute()
    assert reads


def test_stale_and_damaged_copies_are_not_used(tree, tmp_path):
    nt.ingest_nsd(1, hemi="lh")
    before = nt.open_nsd(1, hemi="lh").compute()
    write_mgh(tree.folder(1) / "lh.betas_session01.mgh", -tree.betas[1, "lh"][0])
    after = nt.open_nsd(1, hemi="lh").compute()
    assert not np.allclose(before, after)
    nt.ingest_nsd(1, hemi="lh")
    (copy,) = (tmp_path / "cache/nsd").glob("*.zarr")
    (copy / "data_array/c/0/1").unlink()
    xr.testing.assert_identical(nt.open_nsd(1, hemi="lh"), after)
    nt.ingest_nsd(1, hemi="lh")
    np.testing.assert_array_equal(nt.load(copy).T, after)


@pytest.mark.parametrize(("stage", "n_done", "n_reads"), [("stage", 30, 10), ("average", 1, 0)])
def test_it_resumes_after_a_kill(tree, reads, stage, n_done, n_reads):
    script = f"""
import os, signal, dask, neurotopo as nt
from neurotopo.datasets.nsd.ingest import _Staging
step, calls = _Staging.{stage}, []
def dying(self, item):
    calls.append(item)
    if len(calls) > {n_done}:
        os.kill(os.getpid(), signal.SIGKILL)
    step(self, item)
_Staging.{stage} = dying
with dask.config.set(scheduler="synchronous"):
    nt.ingest_nsd(1, hemi="lh")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    expected = nt.open_nsd(1, hemi="lh").compute()
    assert reads, "the unfinished copy must not be used"
    reads.clear()
    nt.ingest_nsd(1, hemi="lh")
    xr.testing.assert_identical(nt.open_nsd(1, hemi="lh"), expected)
    assert len(reads) == n_reads


def test_on_a_cluster(tree):
    expected = nt.open_nsd(1, hemi="lh").compute()
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        xr.testing.assert_identical(nt.open_nsd(1, hemi="lh").compute(), expected)
        nt.ingest_nsd(1, hemi="lh")
    xr.testing.assert_identical(nt.open_nsd(1, hemi="lh"), expected)


def test_the_command_prints_sanity_figures(tree, command):
    result = command("ingest", "--subject", 1, "--roi", "ventral, lateral", "--sessions", "1-39,40")
    inside = [tree.ncsnr[1, hemi][tree.codes[hemi] % 2 == 1] for hemi in ("lh", "rh")]
    assert re.search(r"images seen thrice +80 +10,000  DIFFERS", result.stdout), result.stderr
    assert re.search(rf"nsdgeneral +{np.median(np.concatenate(inside)):.3f} +0\.490", result.stdout)


@pytest.fixture
def bucket(monkeypatch):
    """Options that reach an S3 server on loopback, and no other host."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield {"endpoint_url": endpoint, "key": "made-up", "secret": "made-up"}
    server.stop()


def test_through_s3(tmp_path, bucket, reads, monkeypatch):
    monkeypatch.setenv("NEUROTOPO_CACHE", str(tmp_path / "cache"))
    tree = write_nsd(tmp_path / "nsd", sessions=2)
    narrow = write_mgh(tmp_path / "rh.narrow.mgz", np.isin(np.arange(50), [20, 22]))
    s3 = fsspec.filesystem("s3", **bucket)
    s3.mkdir("made-up")
    s3.put(str(tree.root), "made-up/nsd", recursive=True)
    remote = {"root": "s3://made-up/nsd", "storage_options": bucket}

    for options in ({"roi": narrow, "hemi": "rh"}, {"roi": "streams"}):
        reads.clear()
        opened = nt.open_nsd(1, sessions=[1, 2], **remote, **options)
        assert not reads
        xr.testing.assert_equal(opened, nt.open_nsd(1, sessions=[1, 2], root=tree.root, **options))
    nt.ingest_nsd(1, sessions=[1, 2], **remote)
    reads.clear()
    copied = nt.open_nsd(1, sessions=[1, 2], roi="streams", **remote).compute()
    assert not reads
    xr.testing.assert_identical(copied, opened)
    assert nt.open_stimuli("nsd", images=[7, 3], **remote)[:, 0, 0, 0].values.tolist() == [7, 3]
    with pytest.raises(FileNotFoundError, match=r"s3://made-up/.*lh\.betas_session03\.mgh"):
        nt.open_nsd(1, **remote)


def test_a_remote_region_takes_few_requests(tmp_path, bucket, monkeypatch):
    """A session has 6 trials here, not 750, and so each request gets that share of its size."""
    tree = write_nsd(tmp_path / "nsd", n_vertices=163_842, hemis=("rh",))
    monkeypatch.setattr(session_files, "_REQUEST_BYTES", session_files._REQUEST_BYTES * 6 // 750)
    region = np.random.default_rng(0).permutation(163_842) < 19_165
    options = {"roi": write_mgh(tmp_path / "rh.region.mgz", region), "hemi": "rh"}
    s3 = fsspec.filesystem("s3", **bucket)
    s3.mkdir("large")
    s3.put(str(tree.root), "large/nsd", recursive=True)
    requests, call = [], type(s3)._call_s3
    monkeypatch.setattr(
        type(s3), "_call_s3", lambda *a, **k: requests.append(a[1]) or call(*a, **k)
    )
    found = nt.open_nsd(1, root="s3://large/nsd", storage_options=bucket, **options).compute()
    assert 40 < len(requests) <= 1000
    xr.testing.assert_equal(found, nt.open_nsd(1, root=tree.root, **options))
