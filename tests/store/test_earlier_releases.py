"""Release 0.1.0 wrote everything in the archive, which must never be made again."""

import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr

import neurotopo as nt
from neurotopo.datasets.nsd.session_files import SessionFile
from neurotopo.store import StoreError


@pytest.fixture(autouse=True)
def _inside_the_archive(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("written_by_0.1.0.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def as_json(data):
    def plain(value):
        return value.item() if isinstance(value, np.generic) else str(value)

    return json.dumps(data, default=plain, sort_keys=True)


@pytest.mark.parametrize("name", ["responses", "mapping", "nulls", "rdms", "awkward"])
def test_responses_and_results_open_whole_and_can_be_saved_again(name):
    """contents.json holds `.to_dict()` of each object as it was before it was saved."""
    expected = json.loads(Path("contents.json").read_text())[name]
    stored = nt.load(f"stores/{name}.zarr").compute()
    assert as_json(stored.to_dict()) == as_json(expected)
    xr.testing.assert_identical(nt.load(nt.save(stored, "again.zarr")), stored)


def test_a_stored_mapping_can_still_be_tested_and_its_checkpoint_resumed(monkeypatch):
    brains, mapping = nt.load("stores/responses.zarr"), nt.load("stores/mapping.zarr")
    a, b = brains.sel(subject=1), brains.sel(subject=2)
    assert nt.null_mapping(mapping, a, b, null="positions", index=0).sizes == mapping.sizes
    monkeypatch.setattr("neurotopo.mapping.problem.solve", lambda *_, **__: pytest.fail("solved"))
    options = {"source_radius": 40, "target_radius": 40, "max_iter": 2}
    resumed = nt.assign_smooth(a, b, checkpoint="smooth.checkpoint", **options)
    np.testing.assert_array_equal(resumed.pair_source, mapping.pair_source)


def test_a_lost_chunk_or_an_unfinished_store_is_noticed():
    opened = nt.load("stores/responses.zarr")
    Path("stores/responses.zarr/data_array/c/1/0/0").unlink()
    with pytest.raises(StoreError, match="missing"):
        opened.compute()
    with pytest.raises(StoreError, match="unfinished"):
        nt.load("interrupted.zarr.unfinished/store")


def test_an_ingested_copy_is_still_found(monkeypatch):
    """A copy is named after its files' address, which in memory is the same on every machine."""
    fsspec.filesystem("memory").put("nsd", "/released-nsd", recursive=True)
    options = {"root": "memory://released-nsd", "hemi": "rh", "sessions": [1, 2, 3]}
    raw = nt.open_nsd(1, **options).compute()
    monkeypatch.setenv("NEUROTOPO_CACHE", "cache")
    monkeypatch.setattr(SessionFile, "read", lambda *_: pytest.fail("read a raw file"))
    xr.testing.assert_allclose(nt.open_nsd(1, **options), raw)


@pytest.fixture
def network():
    torch = pytest.importorskip("torch")
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3, 2), torch.nn.ReLU())
    backbone.load_state_dict(torch.load("initial.pt"))
    sheets = nt.models.read_sheets("initial_sheets")
    return nt.models.TopographicNetwork(backbone, sheets, image_size=8)


def test_an_extraction_is_reused(network):
    before = Path("extracted.zarr/zarr.json").read_text()
    stored = nt.models.extract_to_store(network, "pictures", "extracted.zarr")
    xr.testing.assert_allclose(stored, nt.extract(network, "pictures"), atol=1e-5)
    assert Path("extracted.zarr/zarr.json").read_text() == before


def test_an_interrupted_extraction_carries_on():
    torch = pytest.importorskip("torch")
    pixels = (np.arange(130 * 12) % 251).astype(np.uint8).reshape(130, 2, 2, 3)
    module, sizes = torch.nn.Sequential(torch.nn.Tanh()), []
    options = {"layer": "0", "transform": nt.models.Preprocessing(2)}
    expected = nt.extract(module, pixels, **options)
    module[0].register_forward_hook(lambda _module, _inputs, output: sizes.append(len(output)))
    stored = nt.models.extract_to_store(module, pixels, "interrupted.zarr", **options)
    xr.testing.assert_allclose(stored, expected)
    assert 0 < sum(sizes) < 10


def test_a_finished_run_opens_and_a_paused_one_ends_as_it_did(network):
    tiny = {"image_size": 8, "batch_size": 8, "spatial_batch": 8, "epochs": 3}
    recipe = nt.models.preset("simclr", **tiny, n_neighborhoods=20)
    resumed, finished = (
        nt.models.train("pictures", f"runs/{name}", recipe, network=network, accelerator="cpu")
        for name in ("paused", "finished")
    )
    weights = [each.backbone[0].weight.detach() for each in (resumed, finished, network)]
    # The views are the same, but 0.1.0 rounded them to bytes after each change of colour.
    np.testing.assert_allclose(weights[0], weights[1], atol=3e-4)
    assert abs(weights[1] - weights[2]).max() > 1e-3
    assert len(nt.models.read_log("runs/finished")) == len(nt.models.read_log("runs/paused")) == 3
