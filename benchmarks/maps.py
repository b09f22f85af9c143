"""All V1 measures of `layer2.0`, each with 99 nulls, against extracting its responses.

    python benchmarks/maps.py [--weights RUN] [--replicates 99]

Untrained weights give a salt-and-pepper map. A simulated map with columns is then added to the same
responses, since pinwheels are only looked for in such a map, and both are timed.
"""

import argparse
import resource
import sys
import time

import numpy as np
from known_maps import random_waves

import neurotopo as nt
from neurotopo import models

MAX_RATIO, MAX_GIGABYTES = 1.0, 2.0
QUIET = {"progress": False}
MEASURES = {
    "pinwheels": lambda tuning: nt.find_pinwheels(tuning.preference),
    "Moran's I": lambda tuning: nt.morans_i(tuning.preference),
    "orientation": lambda tuning: nt.map_smoothness(tuning.preference),
    "frequency": lambda tuning: nt.map_smoothness(tuning.frequency),
    "colour": lambda tuning: nt.map_smoothness(tuning.color),
}


def measure_all(responses, n_replicates):
    options, times = {"n_replicates": n_replicates, **QUIET}, {}

    def timed(name, function, *arguments, **keywords):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        times[name] = time.perf_counter() - start
        return result

    tuning = timed("tuning", nt.orientation_tuning, responses, **QUIET)
    timed("dimensionality", nt.effective_dimensionality, responses, **QUIET)
    test = timed("maps' nulls", nt.null_maps, tuning, MEASURES, **options)
    timed("correlation's nulls", nt.null_maps, responses, nt.correlation_by_distance, **options)
    return times, test


def with_columns(responses):
    """In place: each unit is also tuned to a simulated map's orientation."""
    x, y, rng = responses.x.values, responses.y.values, np.random.default_rng(0)
    angles = np.angle(random_waves(rng, x, y, 2.3, n_waves=40)).astype(np.float32)
    size = responses[0].values.std()
    for row, orientation in zip(responses.values, responses.orientation.values, strict=True):
        row += size * (1 + np.cos(np.radians(2 * orientation, dtype=np.float32) - angles))
    return responses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weights", default="untrained")
    parser.add_argument("--replicates", type=int, default=99)
    options = parser.parse_args()
    network, stimuli = models.load_network("tdann", options.weights), models.gratings()
    few = nt.extract(network, stimuli[::20], layer="layer2.0", device="cpu", **QUIET)
    measure_all(few[:, ::20], 1)  # loads the compiled kernels
    start = time.perf_counter()
    responses = nt.extract(network, stimuli, layer="layer2.0", device="cpu", **QUIET)
    extracting, ratios = time.perf_counter() - start, []
    print(
        f"Extracting {responses.shape[1]:,} units for {len(responses)} gratings: {extracting:.1f} s"
    )
    for name in ("as extracted", "with columns"):
        if ratios:  # without one unit, so that nothing is remembered of the positions
            responses = with_columns(responses)[:, 1:]
        times, test = measure_all(responses, options.replicates)
        ratios.append(sum(times.values()) / extracting)
        parts = ", ".join(f"{part} {seconds:.2f}" for part, seconds in times.items())
        print(f"{name}: {sum(times.values()):.1f} s, {ratios[-1]:.2f} of extracting ({parts})")
        print(f"  {test.observed[0]:.0f} pinwheels")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Peak memory, with torch and the responses: {peak:.2f} GB")
    sys.exit(max(ratios) > MAX_RATIO or peak > MAX_GIGABYTES)


if __name__ == "__main__":
    main()
