"""Extraction against a bare forward pass, the spatial loss's cost, and swap optimisation's time.

    python benchmarks/networks.py [extraction] [loss] [swaps] [--scale 0.1]

Images are synthetic and weights untrained; neither changes the amount of arithmetic.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import neurotopo as nt
from neurotopo import models
from neurotopo.models.sheets.sheet import with_neighborhoods
from neurotopo.models.training.convolutions import skipping_padding

MIN_EXTRACTION_RATIO, MAX_MEMORY_GROWTH, MAX_LOSS_COST, MAX_SWAP_SECONDS = 0.9, 1.1, 0.1, 600
LAYER, BATCH, NSD_SIDE = "layer4.1", 32, 425


def seconds(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def write_photographs(folder, count):
    """JPEGs of NSD's size, about as compressible as photographs."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        if number < BATCH:
            coarse = Image.fromarray(rng.integers(256, size=(48, 48, 3), dtype=np.uint8))
            coarse.resize((NSD_SIDE, NSD_SIDE)).save(folder / f"{number}.jpg", quality=90)
        else:
            (folder / f"{number}.jpg").write_bytes((folder / f"{number % BATCH}.jpg").read_bytes())


def bare_rate(backbone, n_batches):
    """On a ready tensor, in the faster memory layout, keeping nothing."""
    inputs = torch.randn(BATCH, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        backbone(inputs)
        return n_batches * BATCH / sum(seconds(backbone, inputs) for _ in range(n_batches))


def extraction_run(count):
    """In a process of its own: images a second, the bare pass's, and the peak memory in GB."""
    network, extract_to_store = models.topographic_resnet18().eval(), models.extract_to_store
    with tempfile.TemporaryDirectory() as scratch:
        images, store = Path(scratch, "images"), Path(scratch, "store")
        write_photographs(images, count)
        n_batches = max(1, count // BATCH // 6)
        before = bare_rate(network, n_batches)
        taken = seconds(extract_to_store, network, images, store, device="cpu", progress=False)
        bare = (before + bare_rate(network, n_batches)) / 2
    return count / taken, bare, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def extraction(scale):
    peaks = []
    for count in (round(256 * scale), round(2560 * scale)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rate, bare, peak = pool.submit(extraction_run, count).result()
        peaks.append(peak)
        print(f"{count} images: {rate:.1f}/s, bare {bare:.1f}/s ({rate / bare:.0%}), {peak:.2f} GB")
    return rate / bare >= MIN_EXTRACTION_RATIO and peaks[1] <= MAX_MEMORY_GROWTH * peaks[0]


def loss_cost(size, n_views, repeats):
    network = models.topographic_resnet18(image_size=size).to(memory_format=torch.channels_last)
    network.sheets = {name: with_neighborhoods(s, count=200) for name, s in network.sheets.items()}
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9, fused=True)
    views = torch.randn(n_views, 3, size, size).contiguous(memory_format=torch.channels_last)
    labels, rng = torch.arange(n_views), np.random.default_rng(0)

    def step(spatial):
        optimizer.zero_grad()
        with skipping_padding(network):  # as in training
            output, losses = (
                network.forward_with_losses(views, seed=rng) if spatial else (network(views), {})
            )
        (torch.nn.functional.cross_entropy(output, labels) + 0.25 * sum(losses.values())).backward()
        optimizer.step()

    step(True)
    times = [(seconds(step, False), seconds(step, True)) for _ in range(repeats)]
    plain, spatial = np.median(times, axis=0)
    cost = spatial / plain - 1
    print(
        f"{n_views} views of {size} px: {plain:.3f} s a step, {spatial:.3f} s with it ({cost:+.1%})"
    )
    return cost


def loss(scale):
    sizes = ((224, max(4, round(32 * scale)), 7), (32, max(4, round(256 * scale)), 25))
    return max(loss_cost(*size) for size in sizes) <= MAX_LOSS_COST


def swaps(scale):
    network = models.topographic_resnet18()
    sheet, n_attempts = network.sheets[LAYER], round(5e7 * scale)
    responses = nt.extract(network, models.gratings(), layer=LAYER, progress=False).values.T
    taken = seconds(models.swap_optimize, sheet, responses, n_attempts=n_attempts, progress=False)
    print(f"{n_attempts:,} swap attempts on {len(responses):,} units: {taken:.0f} s")
    return taken <= MAX_SWAP_SECONDS * scale


def main():
    parts = {part.__name__: part for part in (extraction, loss, swaps)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    missed = [name for name in options.parts or parts if not parts[name](options.scale)]
    sys.exit(f"Missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
