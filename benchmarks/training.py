"""Loading and training, against release 0.1.0, on simulated 500 × 375 JPEGs.

    python benchmarks/training.py [loader] [small] [gpu-step] [gpu-extraction]

By default it runs every part that this machine can: the last two need a GPU. The release is taken
from this clone's history, and each measurement has a process of its own.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

RELEASE, ROOT = "d8c68e0", Path(__file__).parents[1]
MAX_LOADER, MIN_SMALL, MAX_OVER_BARE, MIN_OVER_RELEASE, MIN_EXTRACTION = 0.2, 1.3, 1.5, 4, 0.7
N_CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()


def write_photographs(folder, count, size=(500, 375)):
    """About as compressible as photographs. Beyond 64, they are copies."""
    rng, files = np.random.default_rng(0), []
    for _ in range(min(count, 64)):
        coarse = Image.fromarray(rng.integers(256, size=(36, 48, 3), dtype=np.uint8)).resize(size)
        grain = rng.normal(0, 6, (*size[::-1], 1))
        Image.fromarray((coarse + grain).clip(0, 255).astype(np.uint8)).save(
            file := io.BytesIO(), "JPEG", quality=90
        )
        files.append(file.getvalue())
    for number in range(count):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number % 2}/{number}.jpg").write_bytes(files[number % 64])
    return folder


def loader_seconds(images):
    """The CPU time for one image's two views."""
    from neurotopo import models

    torch.set_num_threads(1)
    recipe, draws = models.preset("simclr", batch_size=64), [(n, n) for n in range(256)]
    data = sys.modules[models.train.__module__].TrainingImages(Path(images), recipe)
    for number in range(17):
        if number == 1:  # after the first call's costs
            start = time.process_time()
        some = draws[number % 4 * 64 :][:64]
        if os.environ["IS_RELEASE"]:
            torch.utils.data.default_collate([data[draw] for draw in some])
        else:
            data[some]
    return (time.process_time() - start) / (16 * 64)


def run_seconds(images, preset, epochs, options="{}"):
    from neurotopo import models

    train, recipe = models.train, models.preset(preset, epochs=int(epochs))
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        train(images, out, recipe, progress=False, **json.loads(options))
        return time.perf_counter() - start


def bare_step_seconds():
    """ResNet-18 alone, on 1,024 views that are on the GPU already."""
    import torchvision

    from neurotopo.models.training.hardware import default_precision

    torch.backends.cudnn.benchmark = True
    dtype = torch.bfloat16 if default_precision("cuda") == "bf16-mixed" else torch.float16
    network = torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)
    views = torch.randn(1024, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9, fused=True)
    for step in range(25):
        if step == 5:
            torch.cuda.synchronize()
            start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype):
            network(views).mean().backward()
        optimizer.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / 20


def extraction_share(images, device):
    """Its rate, over that of the slower of decoding alone and the bare forward pass."""
    from neurotopo import models
    from neurotopo.models.extraction.recorder import without_tf32

    paths, network = (
        sorted(Path(images).rglob("*.jpg")),
        models.load_network("resnet50", "untrained"),
    )
    start = time.perf_counter()
    with ThreadPoolExecutor(N_CORES) as pool:
        list(pool.map(lambda path: Image.open(path).resize((224, 224), 2).size, paths))
    decoding = time.perf_counter() - start
    module = network.module.to(device, memory_format=torch.channels_last)
    inputs = torch.randn(128, 3, 224, 224, device=device).to(memory_format=torch.channels_last)
    with torch.no_grad(), without_tf32(inputs.device):
        module(inputs).cpu()
        start = time.perf_counter()
        torch.cat([module(inputs) for _ in range(len(paths) // 128)]).cpu()
        forward = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        models.extract_to_store(network, images, Path(out, "store"), device=device, progress=False)
        return max(decoding, forward) / (time.perf_counter() - start)


class Bench:
    def __init__(self, scratch):
        self.scratch = scratch
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(scratch / "release", filter="data")

    def measure(self, function, *arguments, release=False):
        source = self.scratch / "release" if release else ROOT
        environment = os.environ | {"PYTHONPATH": str(source), "IS_RELEASE": "1" * release}
        command = [sys.executable, __file__, "--call", function.__name__, *map(str, arguments)]
        return float(subprocess.check_output(command, env=environment).split()[-1])

    def loader(self):
        images = write_photographs(self.scratch / "loader", 256)
        old, new = (self.measure(loader_seconds, images, release=r) for r in (True, False))
        print(
            f"Loading an image: {1e3 * new:.2f} ms, the release {1e3 * old:.2f} ({new / old:.2f})"
        )
        return new / old <= MAX_LOADER

    def small(self):
        arguments = (
            write_photographs(self.scratch / "small", 4000),
            "simclr-small",
            3,
            '{"accelerator": "cpu"}',
        )
        old, new = (self.measure(run_seconds, *arguments, release=r) for r in (True, False))
        print(f"3 epochs of simclr-small: {new:.0f} s, the release {old:.0f} s ({old / new:.2f}x)")
        return old / new >= MIN_SMALL

    def gpu_step(self):
        images = write_photographs(self.scratch / "steps", 512 * 100)

        def step(release, short, long, **options):
            """Two runs of different lengths, so that starting and saving cancel."""
            runs = [json.dumps(options | {"stop_after": count}) for count in (short, long)]
            first, second = (
                self.measure(run_seconds, images, "simclr", 1, own, release=release) for own in runs
            )
            return (second - first) / (long - short)

        bare, new = self.measure(bare_step_seconds), step(False, 20, 100)
        old = step(True, 16, 48, precision="bf16-mixed", workers=N_CORES - 1)
        print(f"A step: {new:.3f} s, {new / bare:.2f} of a bare one, {old / new:.1f}x the release")
        return new / bare <= MAX_OVER_BARE and old / new >= MIN_OVER_RELEASE

    def gpu_extraction(self):
        has_gpu = torch.cuda.is_available()
        images = write_photographs(self.scratch / "extraction", 20_480 if has_gpu else 256)
        share = self.measure(extraction_share, images, "cuda" if has_gpu else "cpu")
        print(f"ResNet-50 to Zarr, on the {'GPU' if has_gpu else 'CPU'}: {share:.0%} of the limit")
        return share >= MIN_EXTRACTION


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        return print(globals()[options.call](*options.parts))
    usual = ["loader", "small", *["gpu-step", "gpu-extraction"] * torch.cuda.is_available()]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        missed = [n for n in options.parts or usual if not getattr(bench, n.replace("-", "_"))()]
    sys.exit(f"Missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
