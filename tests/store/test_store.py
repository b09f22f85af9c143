import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import neurotopo as nt
from neurotopo.store import StoreError, resumable_store

ROWS = xr.DataArray(np.arange(1, 13).reshape(6, 2), dims=("unit", "image"))


def test_round_trip_is_lazy_and_whole(tmp_path, never_compute):
    study = nt.simulate(n_subjects=2, n_images=10)
    nt.save(study, tmp_path / "study.zarr")
    with never_compute():
        stored = nt.load(tmp_path / "study.zarr")
        assert stored[stored.roi == "ventral"].chunks
    xr.testing.assert_identical(stored, study)
    seal = json.loads((tmp_path / "study.zarr/zarr.json").read_text())["attributes"]["neurotopo"]
    assert (seal["format_version"], stored.attrs["seed"]) == (2, 0)


def test_awkward_contents_survive(tmp_path):
    result = xr.Dataset(
        {"r": ("pair", [0.5, np.nan], {"units": "days", "scale_factor": 2}), "none": ("k", [])},
        {"my label": ("pair", ["naïve", ""]), "flag": ("pair", [True, False]), "name": "x"},
        {"nested": {"n": [1, 2]}, "radius": None},
    )
    xr.testing.assert_identical(nt.load(nt.save(result, tmp_path / "a")), result)
    odd = ROWS.assign_coords(
        kind=("image", pd.Categorical(["a", "b"])), raw=("image", [b"c", b"d"])
    )
    stored = nt.load(nt.save(odd.assign_attrs(path=Path("p"), n=[np.int64(3)]), tmp_path / "b"))
    assert (stored.kind.values.tolist(), stored.raw.values.tolist()) == (["a", "b"], ["c", "d"])
    assert stored.attrs == {"path": "p", "n": [3]}
    assert nt.load(nt.save(xr.DataArray(1.5), tmp_path / "c")).item() == 1.5


def test_xarray_opens_a_store(tmp_path):
    stored = xr.open_zarr(nt.save(ROWS, tmp_path / "rows"), consolidated=False)
    np.testing.assert_array_equal(stored["data_array"], ROWS)


def test_xarray_finds_the_coordinates_and_alters_no_value(tmp_path):
    brains = nt.simulate(n_subjects=2, n_images=10)
    packed = {"scale_factor": 2, "add_offset": 1, "units": "days since 2000-01-01"}
    path = nt.save(brains.assign_attrs(packed, _FillValue=brains[0, 0, 0].item()), tmp_path / "s")
    stored = xr.open_zarr(path, consolidated=False)
    assert (list(stored), set(stored.coords)) == (["data_array"], set(brains.coords))
    np.testing.assert_array_equal(stored["data_array"], brains)
    assert packed.items() <= nt.load(path).attrs.items()


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_that_xarray_wrote_opens(tmp_path, zarr_format, never_compute):
    brains = nt.simulate(n_subjects=2, n_images=10)
    scores = xr.Dataset({"r": ("pair", [0.5, np.nan])}, attrs={"n_images": 3})
    for name, data in {"named": brains, "unnamed": ROWS * 0, "result": scores}.items():
        data.to_zarr(tmp_path / name, zarr_format=zarr_format)
        with never_compute():
            stored = nt.load(tmp_path / name)
        xr.testing.assert_identical(stored, data)
    with pytest.raises(FileExistsError, match="never replaced"):
        nt.save(ROWS, tmp_path / "named", overwrite=True)


def test_values_that_xarray_packed_are_unpacked_and_a_rewrite_is_told_apart(tmp_path):
    packing = {"v": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    options = {"mode": "w", "encoding": packing, "consolidated": False}
    (ROWS / 2).rename("v").to_zarr(tmp_path / "s", **options)
    first = nt.load(tmp_path / "s")
    np.testing.assert_array_equal(first, ROWS / 2)
    (ROWS * 1.0).rename("v").to_zarr(tmp_path / "s", **options)
    assert nt.load(tmp_path / "s").data.name != first.data.name


def test_our_store_can_go_through_xarray_and_back(tmp_path):
    brains = nt.simulate(n_subjects=2, n_images=10)
    part = xr.open_zarr(nt.save(brains, tmp_path / "s"), consolidated=False).isel(image=slice(4))
    part.to_zarr(tmp_path / "part", consolidated=False)
    xr.testing.assert_identical(nt.load(tmp_path / "part"), brains[:, :4])
    again = nt.load(nt.save(part, tmp_path / "again"))
    xr.testing.assert_equal(again["data_array"], brains[:, :4])


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize("damage", [Path.unlink, zero_half])
def test_a_lost_or_changed_chunk_is_an_error_when_it_is_read(tmp_path, damage):
    noise = xr.DataArray(np.random.default_rng(0).random((6, 50)), dims=ROWS.dims)
    opened = nt.load(nt.save(noise.chunk(unit=4), tmp_path / "s"))
    damage(tmp_path / "s/data_array/c/1/0")
    np.testing.assert_array_equal(opened[:4], noise[:4])
    for part in (opened, opened[5], opened[4:, 7], opened[[0, 5]]):
        with pytest.raises(StoreError, match="is damaged"):
            part.compute()


@pytest.mark.parametrize("name", ["voxel", "x"])
def test_a_changed_coordinate_does_not_open(tmp_path, name):
    path = nt.save(nt.simulate(n_subjects=1, n_images=3), tmp_path / "s")
    zero_half(path / name / "c/0")
    with pytest.raises(StoreError, match="is damaged"):
        nt.load(path)


def test_a_store_that_xarray_wrote_again_is_not_read_under_the_old_labels(tmp_path):
    ROWS.to_zarr(tmp_path / "s", consolidated=False)
    opened = nt.load(tmp_path / "s")
    ROWS[::-1].to_zarr(tmp_path / "s", mode="w", consolidated=False)
    with pytest.raises(StoreError, match="replaced after it was opened"):
        opened.compute()


def test_dates_of_any_age_survive(tmp_path):
    dates = xr.DataArray(np.array(["1500-01-01", "NaT", "2500-06-01"], "M8[s]"), dims="a")
    xr.testing.assert_identical(nt.load(nt.save(dates, tmp_path / "s")), dates)


def test_a_folder_that_is_no_store_is_named(tmp_path):
    with pytest.raises(StoreError, match="no Zarr store"):
        nt.load(tmp_path)


def test_big_endian_values_are_stored_native(tmp_path):
    stored = nt.load(nt.save(ROWS.astype(">f4"), tmp_path / "rows"))
    assert stored.dtype == np.dtype("=f4")
    np.testing.assert_array_equal(stored, ROWS)


def test_any_chunks_round_trip(tmp_path):
    first = nt.load(nt.save(ROWS.chunk(unit=4), tmp_path / "first"))
    for name, chunks in {"threes": 3, "ragged": (1, 3, 2)}.items():
        xr.testing.assert_identical(
            nt.load(nt.save(first.chunk(unit=chunks), tmp_path / name)), ROWS
        )


def test_nothing_is_replaced_unless_asked(tmp_path):
    path = nt.save(ROWS, tmp_path / "rows")
    opened = nt.load(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        nt.save(ROWS, path)
    nt.save(opened * 2, path, overwrite=True)
    xr.testing.assert_identical(nt.load(path), ROWS * 2)
    with pytest.raises(StoreError, match="replaced after it was opened"):
        opened.compute()
    with pytest.raises(FileExistsError, match="never replaced"):
        nt.save(ROWS, tmp_path, overwrite=True)
    assert [each.name for each in tmp_path.iterdir()] == ["rows"]


def test_a_failed_write_leaves_what_was_there(tmp_path):
    path = nt.save(ROWS, tmp_path / "rows")
    failing = ROWS.copy(
        data=da.ones((6, 2), chunks=2).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    )
    for target in (path, tmp_path / "new"):
        with pytest.raises(ZeroDivisionError):
            nt.save(failing, target, overwrite=True)
    xr.testing.assert_identical(nt.load(path), ROWS)
    assert not (tmp_path / "new").exists()


def test_of_racing_writers_one_wins_whole(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(nt.save, ROWS.chunk(unit=1) * k, tmp_path / "rows") for k in range(4)]
    (winner,) = (k for k, write in enumerate(writes) if write.exception() is None)
    xr.testing.assert_identical(nt.load(tmp_path / "rows"), ROWS * winner)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_a_partly_copied_store_does_not_open(tmp_path, damage):
    path = nt.save(ROWS.chunk(unit=4) * 0, tmp_path / "rows")
    damage(path / "data_array/c/1/0")
    with pytest.raises(StoreError, match="missing or truncated"):
        nt.load(path)


def test_a_newer_format_is_refused(tmp_path):
    root = nt.save(ROWS, tmp_path / "rows") / "zarr.json"
    root.write_text(root.read_text().replace('"format_version": 2', '"format_version": 99'))
    with pytest.raises(StoreError, match="format version 99"):
        nt.load(root.parent)


def test_block_writes_are_aligned_resumable_and_closed_until_finished(tmp_path):
    template, path = ROWS.chunk(unit=4), tmp_path / "rows"
    top, bottom = np.s_[0:4, :], np.s_[4:6, :]
    with (
        pytest.raises(StoreError, match="1 of the 2"),
        resumable_store(template, path, fingerprint="a") as target,
    ):
        with pytest.raises(ValueError, match="whole chunks"):
            target.write(np.s_[3:6, :], ROWS.values[3:])
        with pytest.raises(StoreError, match="Another process"):
            resumable_store(template, path, fingerprint="a").__enter__()
        target.write(top, ROWS.values[top])
    assert not path.exists()
    with pytest.raises(StoreError, match="unfinished"):
        nt.load(target.folder.parent)
    shutil.copytree(tmp_path / "rows.unfinished", tmp_path / "other.unfinished")

    with resumable_store(template, path, fingerprint="a") as target:
        assert (target.is_written(top), target.is_written(bottom)) == (True, False)
        target.write(bottom, ROWS.values[bottom])
    xr.testing.assert_identical(nt.load(path), ROWS)
    with resumable_store(template, tmp_path / "other", fingerprint="changed") as target:
        assert not target.is_written(top)
        target.write(np.s_[:, :], ROWS.values)


def test_a_store_of_format_version_1_opens(tmp_path):
    """The archive was written by release 0.1.0, and must never be made again."""
    shutil.unpack_archive(Path(__file__).with_name("store_version_1.zip"), tmp_path)
    stored = nt.load(tmp_path)
    assert stored.values.tolist() == [[0.5, 0], [2, 3]]
    assert (stored.roi.values.tolist(), stored.image.values.tolist()) == (["ventral", ""], [7, 9])
    assert (stored.name, stored.attrs, stored.subject.item()) == ("betas", {"seed": 1}, 1)
