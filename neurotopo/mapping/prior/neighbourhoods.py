"""Points in an order that keeps neighbours together, and each one's neighbours."""

import itertools
from dataclasses import dataclass

import numpy as np

from neurotopo.geometry import Space
from neurotopo.mapping.bitsets import PIECE, Sets, add_members, joined, n_words, sparse_sets


@dataclass(frozen=True)
class Neighbourhoods:
    """They depend on the places alone, so they also serve points that have swapped places."""

    places: Space  # sorted, as by `by_place`
    order: np.ndarray  # of those places
    sets: Sets  # in that order: the points closer than the radius, each one's own included

    @classmethod
    def of(cls, places: Space, radius: float) -> "Neighbourhoods":
        order = _in_pieces(places)
        parts = []
        for owners, members in places.take(order).close_pairs(radius):
            first = owners.min()
            masks = np.zeros((owners.max() + 1 - first, n_words(len(order))), np.uint64)
            add_members(masks, owners - first, members)
            parts.append(sparse_sets(masks))
        return cls(places, order, joined(parts))

    def serves(self, places: Space) -> bool:
        own = self.places
        return np.array_equal(own.points, places.points) and np.array_equal(own.sheet, places.sheet)


def by_place(space: Space) -> np.ndarray:
    return np.lexsort([*space.points.T, space.sheet])


def _in_pieces(places: Space) -> np.ndarray:
    """Halve each sheet along its widest axis, again and again, until the parts are pieces."""
    order = np.arange(len(places))
    edges = np.flatnonzero(np.diff(places.sheet, prepend=-1, append=-1))
    parts = list(itertools.pairwise(edges))
    while parts:
        start, stop = parts.pop()
        first, last = start // PIECE, (stop - 1) // PIECE
        if first < last:
            points = places.points[order[start:stop]]
            widest = points[:, np.ptp(points, axis=0).argmax()]
            order[start:stop] = order[start:stop][np.argsort(widest, kind="stable")]
            middle = PIECE * ((first + last + 1) // 2)
            parts += [(start, middle), (middle, stop)]
    return order
