"""A study on one and two workers against a plain loop, and the client's memory, in one run.

    python benchmarks/study.py [speed] [memory] [words] [demo]

Takes about eight minutes. Exits with status 1 if a target is missed.
"""

import itertools
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import xarray as xr
import yaml
from unrelated import DATA

import neurotopo as nt
from neurotopo.commands.demo import STUDY_FILE
from neurotopo.study.engine.worker import ONE_THREAD

SUBJECTS = ("a", "b", "c", "d")


def write_study(folder, n_voxels, analysis, n_subjects=4):
    """Simulated subjects with smooth tuning, on a sheet where 5 mm holds about 100 neighbours."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, np.sqrt(0.8 * n_voxels), (n_voxels, 2))
    tuning = np.cos(xy @ rng.normal(0, 0.1, (2, 60)) + rng.uniform(0, 7, 60))
    signal = tuning @ rng.normal(0, 0.1, (60, 515))
    regions = np.array(["ventral", "lateral", "parietal"])[
        np.argsort(np.argsort(xy[:, 1])) * 3 // n_voxels
    ]
    coords = {"x": ("voxel", xy[:, 0]), "y": ("voxel", xy[:, 1]), "roi": ("voxel", regions)}
    for name in SUBJECTS[:n_subjects]:
        values = (signal + 2 * rng.normal(size=signal.shape)).astype(np.float32)
        responses = xr.DataArray(
            values, {**coords, "image": range(515), "simulated": True}, ("voxel", "image")
        )
        nt.save(responses, folder / f"{name}.zarr")
    stores = {name: f"{name}.zarr" for name in SUBJECTS[:n_subjects]}
    study = {"data": {"kind": "stores", "stores": stores}, **analysis}
    (folder / "study.yaml").write_text(yaml.dump(study))
    return folder / "study.yaml"


def plain_loop(folder):
    """The same mappings and measures, with no scheduler, no stored results and no report."""
    start = time.perf_counter()
    with ONE_THREAD.entered():
        brains = [nt.load(folder / f"{name}.zarr").compute() for name in SUBJECTS]
        for source, target in itertools.permutations(brains, 2):
            mapping = nt.assign_smooth(source[:, :412], target[:, :412], progress=False)
            nt.score_by_roi(mapping, nt.score(mapping, source[:, 412:], target[:, 412:]))
            for metric in (
                nt.correspondence,
                nt.count_clusters,
                nt.spatial_entropy,
                nt.ripley_k,
                nt.smoothness_curve,
            ):
                metric(mapping)
    return time.perf_counter() - start


def run(study, out, workers):
    """Everything counts: planning, starting the cluster, and the report."""
    start = time.perf_counter()
    result = nt.run_study(study, out, workers=workers, progress=False)
    assert not result.failures, result.failures
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        time.perf_counter() - start,
        result.n_computed,
        peak / (1e6 if sys.platform == "darwin" else 1e3),
    )


def speed(fresh, folder):
    analysis = {
        "analyses": {"brain_to_brain": {"algorithms": ["assign_smooth"], "null_replicates": 0}}
    }
    study = write_study(folder / "maps", 5_000, analysis)
    loop = fresh.submit(plain_loop, study.parent).result()
    one, two = (fresh.submit(run, study, folder / f"out{n}", n).result()[0] for n in (1, 2))
    print(f"12 smooth maps of 5,000 voxels: plain loop {loop:.1f} s")
    print(f"  one worker {one:.1f} s, {one / loop - 1:+.0%} (target within 15%)")
    print(f"  two workers {two:.1f} s, {one / two:.2f}× one (target 1.7×)", flush=True)
    return one <= 1.15 * loop and one / two >= 1.7


def memory(fresh, folder):
    peaks = []
    for replicates in (10, 120):
        nulls = {"algorithms": ["assign_smooth"], "null_replicates": replicates}
        analysis = {"prior": {"max_iter": 1}, "analyses": {"brain_to_brain": nulls}}
        study = write_study(folder / f"small{replicates}", 300, analysis, n_subjects=2)
        _, n_tasks, peak = fresh.submit(run, study, study.parent / "out", 2).result()
        print(f"client's peak with {n_tasks} tasks: {peak:.0f} MB", flush=True)
        peaks.append(peak)
    return peaks[1] <= 1.1 * peaks[0]


def write_words(folder):
    """The 15 subjects of White et al. (2019), each voxel in the first region that has it."""
    folder.mkdir()
    for path in sorted((DATA / "white2019_words").glob("sub*.npz")):
        with np.load(path) as data:
            regions = np.where(
                data["roi_mask"].any(1), data["roi_names"][data["roi_mask"].argmax(1)], ""
            )
            order = np.argsort(data["roi_mask"].argmax(1), kind="stable")
            coords = {"image": data["conditions"], "roi": ("voxel", regions)}
            nt.save(
                xr.DataArray(data["responses"], coords, ("image", "voxel"))[:, order],
                folder / f"{path.stem}.zarr",
            )
    stores = {path.stem: path.name for path in sorted(folder.glob("*.zarr"))}
    analyses = {"brain_to_brain": {"algorithms": ["assign"], "null_replicates": 0}}
    study = {"data": {"kind": "stores", "stores": stores, "serial": False}, "analyses": analyses}
    (folder / "study.yaml").write_text(yaml.dump(study))
    return folder / "study.yaml"


def words_loop(folder):
    """The maps alone, and then with the scores that a study gives each."""
    brains = [
        nt.load(path).compute().assign_coords(serial=False)
        for path in sorted(folder.glob("*.zarr"))
    ]
    nt.assign(*brains[:2])
    mapping_seconds, start = 0, time.perf_counter()
    for source, target in itertools.permutations(brains, 2):
        mapping_seconds -= time.perf_counter()
        mapping = nt.assign(source[:13], target[:13], progress=False)
        mapping_seconds += time.perf_counter()
        nt.score_by_roi(mapping, nt.score(mapping, source[13:], target[13:]))
        nt.correspondence(mapping), nt.correspondence_chance(mapping)
    return mapping_seconds, time.perf_counter() - start


def command(*arguments):
    start = time.perf_counter()
    printed = subprocess.check_output(
        [Path(sys.executable).with_name("neurotopo"), *arguments], text=True
    )
    return time.perf_counter() - start, printed


def is_well_estimated(study, out, seconds):
    found = re.search(
        r"roughly ([\d.]+) (s|min).* ([\d.]+) MB", command("run", study, "--dry-run")[1]
    )
    megabytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
    ratios = (
        float(found[1]) * (60 if found[2] == "min" else 1) / seconds,
        float(found[3]) / megabytes,
    )
    print(
        "  a dry run gives {:.2f} of its time, and {:.2f} of its disk (targets 0.5 to 2)".format(
            *ratios
        )
    )
    return all(0.5 <= ratio <= 2 for ratio in ratios)


def words(fresh, folder):
    study, out = write_words(folder / "words"), folder / "words-out"
    maps, scored = fresh.submit(words_loop, study.parent).result()
    seconds, n_files = (
        command("run", study, "--out", out)[0],
        sum(p.is_file() for p in out.rglob("*")),
    )
    print(
        f"210 maps of real subjects: {maps:.1f} s in a loop, and {scored:.1f} s with their scores"
    )
    print(f"  as a study {seconds:.1f} s, {seconds / maps:.1f}× the maps' loop (target 5×)")
    print(f"  {n_files:,} files (target 1,500)")
    return is_well_estimated(study, out, seconds) and seconds <= 5 * maps and n_files <= 1_500


def demo(_, folder):
    first, again = (command("demo", "--out", folder / "demo")[0] for _ in range(2))
    print(f"The demo: {first:.0f} s, and {again:.1f} s again (targets 90 and 5)")
    return is_well_estimated(STUDY_FILE, folder / "demo", first) and first <= 90 and again <= 5


if __name__ == "__main__":
    brains = nt.simulate(n_subjects=2, n_images=20)
    nt.smoothness_curve(
        nt.assign_smooth(brains.sel(subject=1), brains.sel(subject=2), max_iter=1)
    )  # compiles
    parts = [globals()[name] for name in sys.argv[1:] or ("speed", "memory", "words", "demo")]
    pool = ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([part(pool, Path(scratch)) for part in parts]))
