"""Processor time of paper-size tasks on one thread, and from it an estimate of the whole paper.

    python benchmarks/task_times.py

The estimates are those of `neurotopo run --dry-run`; this shows how far off they are.
"""

import time

import numpy as np
from mapping import compile_kernels, labelled
from paper_scale import RADIUS, brain_to_brain, model_to_brain

import neurotopo as nt
from neurotopo.models.extraction.extractor import Extractor
from neurotopo.study.analyses.encoding import fit_cost
from neurotopo.study.analyses.mappings.work import mapping_cost
from neurotopo.study.engine.worker import ONE_THREAD

N_VOXELS, N_UNITS = 19_165, 25_088
N_IMAGES = [10_000, 10_000, 6_234, 5_445, 10_000, 6_234, 10_000, 5_445]  # seen three times


def measure(title, estimate, function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    seconds = time.process_time() - start
    print(f"{title}: {seconds:.0f} s; estimated {estimate.seconds:.0f} s", flush=True)


def seconds_per_image(model):
    pictures = np.zeros((2, 425, 425, 3), np.uint8)
    extractor = Extractor(model, pictures, weights="untrained", device="cpu")
    start = time.process_time()
    list(extractor.batches([(0, 2)]))
    seconds = (time.process_time() - start) / 2
    print(f"{model}: {seconds:.2f} s an image", flush=True)
    return seconds


def measure_tasks():
    smooth = {"plateau": None, "progress": False, "source_radius": RADIUS}
    target, source = map(labelled, brain_to_brain())
    cost = mapping_cost(N_VOXELS, N_VOXELS, 412, 25)
    measure(
        "brain to brain", cost, nt.assign_smooth, source, target, target_radius=RADIUS, **smooth
    )
    voxels, units = model_to_brain(n_images=3_000)
    voxels, units = labelled(voxels), labelled(units, "unit")
    cost = mapping_cost(N_VOXELS, N_UNITS, 3_000, 25)
    measure("model to brain, 3,000 images", cost, nt.assign_smooth, voxels, units, **smooth)
    cost = fit_cost(N_UNITS, N_VOXELS, 3_000, 1_000)
    measure("encoding, 3,000 images", cost, nt.encode, units, voxels, test=0.1, progress=False)


def estimate_paper():
    models = ("tdann", "resnet50", "slowfast_r50", "fasterrcnn_resnet50_fpn")
    tdann, *others = map(seconds_per_image, models)
    layers = [50_176, N_UNITS, N_UNITS] * 14 + [100_352, 131_072]
    between = mapping_cost(N_VOXELS, N_VOXELS, 412, 25).seconds
    plain = mapping_cost(N_VOXELS, N_VOXELS, 412, 0).seconds
    onto = sum(mapping_cost(N_VOXELS, N_UNITS, 0.9 * n, 25).seconds for n in N_IMAGES)
    rivals = sum(mapping_cost(N_VOXELS, N_VOXELS, 0.9 * n, 0).seconds for n in N_IMAGES)
    smooth = 56 * between + 14 * onto
    # The positions null shares its correlations, which leaves what a mapping of no images costs.
    iterating = 56 * mapping_cost(N_VOXELS, N_VOXELS, 0, 25).seconds
    iterating += 14 * len(N_IMAGES) * mapping_cost(N_VOXELS, N_UNITS, 0, 25).seconds
    parts = {
        "extraction": sum(N_IMAGES) * (2 * 14 * tdann + 2 * sum(others)),
        "mappings and competition": smooth + 3 * rivals,
        "null mappings": 99 * (smooth + 56 * plain + 3 * rivals + iterating),
        "encoding": sum(fit_cost(u, N_VOXELS, n, 1_000).seconds for u in layers for n in N_IMAGES),
    }
    for name, seconds in parts.items():
        print(f"{name}: {seconds / 3600:.0f} h of one core")


if __name__ == "__main__":
    compile_kernels()
    with ONE_THREAD.entered():
        measure_tasks()
        estimate_paper()
