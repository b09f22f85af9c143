"""Are a resting brain's hemispheres mirror images of each other, beyond what chance gives?

python examples/resting_mirror.py RUN.rh.mgz RUN.lh.mgz

The files are on fsaverage5; the gallery says where to get a public pair.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from nilearn.datasets import load_fsaverage

import neurotopo as nt

WHITE = load_fsaverage("fsaverage5")["white_matter"].parts


def distance_from_mirror(mapping):
    """The median mm from a left vertex to the mirror image of its partner, on the white surface."""
    left = WHITE["left"].coordinates[mapping.target_vertex.sel(target=mapping.pair_target)]
    right = WHITE["right"].coordinates[mapping.source_vertex.sel(source=mapping.pair_source)]
    return np.median(np.linalg.norm(left - right * [-1, 1, 1], axis=1))


def mirror_symmetry(right, left, *, smooth, n_replicates):
    right, left = (side[side.x.notnull()] for side in (right, left))
    prior = {"source_radius": 10, "target_radius": 10, "max_iter": 10}
    mapping = nt.assign_smooth(right, left, **prior) if smooth else nt.assign(right, left)
    options = {"null": "images", "alternative": "less", "n_replicates": n_replicates}
    return nt.null_mappings(mapping, right, left, distance_from_mirror, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2, help="the right hemisphere's, then the left's")
    parser.add_argument("--smooth", action="store_true", help="use the smoothness prior")
    parser.add_argument("--replicates", type=int, default=99)
    parser.add_argument("--figure", help="a picture to write")
    options = parser.parse_args()
    sides = [nt.open_responses(file) for file in options.files]
    result = mirror_symmetry(*sides, smooth=options.smooth, n_replicates=options.replicates)
    print(f"Assumed: {result.assumed}")
    print(result.drop_dims("replicate").to_dataframe()[["observed", "null_mean", "low", "p", "z"]])
    if options.figure:
        figure, ax = plt.subplots(figsize=(6, 3), layout="constrained")
        ax.hist(result.replicates.values.ravel(), color="0.6", label="At other times")
        ax.axvline(result.observed.item(), color="C3", label="At the same time")
        ax.set(xlabel="Median distance from the mirror position (mm)", ylabel="Replicates", xlim=0)
        ax.legend(frameon=False)
        figure.savefig(options.figure, dpi=100)
