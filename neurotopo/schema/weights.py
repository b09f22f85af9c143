"""The weights of pairs. A one-to-one mapping is the case of equal ones."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr


def weights_of(pairs: xr.Dataset) -> np.ndarray:
    """Of a mapping or its scores. Only their proportions matter."""
    return pairs["weight"].values if "weight" in pairs.variables else np.ones(pairs.sizes["pair"])


def shares(owners: np.ndarray, items: np.ndarray, weights: np.ndarray, *shape: int) -> Any:
    """A sparse (owner, item) matrix of the share of each owner's weight that each item has."""
    totals = np.bincount(owners, weights, shape[0])
    return scipy.sparse.csr_array((weights / totals[owners], (owners, items)), shape)


def weighted_means(matrix: Any, values: np.ndarray) -> np.ndarray:
    """(owner, ...) from (item, ...), skipping missing values. NaN for an owner with none."""
    flat = values.reshape(len(values), -1).astype(np.result_type(values, np.float32), copy=False)
    matrix = matrix.astype(flat.dtype)
    if (is_missing := np.isnan(flat)).any():
        means, known = matrix @ np.where(is_missing, 0, flat), matrix @ ~is_missing
    else:
        means, known = matrix @ flat, matrix.sum(axis=1)[:, None]
    means /= np.where(known > 0, known, np.nan).astype(flat.dtype)
    return means.reshape(-1, *values.shape[1:])


def heaviest(matrix: Any, labels: np.ndarray) -> np.ndarray:
    """Each owner's label of most weight, or of tied ones the first in order; NaN without any."""
    codes, distinct = pd.factorize(labels.astype(object), sort=True)
    known = np.flatnonzero(codes >= 0)
    indicator = (np.ones(len(known)), (known, codes[known]))
    totals = (matrix @ scipy.sparse.csr_array(indicator, (len(labels), len(distinct)))).tocoo()
    order = np.lexsort((totals.col, -totals.data.round(12), totals.row))
    owners, first = np.unique(totals.row[order], return_index=True)
    found = np.full(matrix.shape[0], np.nan, float if labels.dtype.kind in "biu" else object)
    found[owners] = distinct[totals.col[order[first]]]
    return found.astype(labels.dtype) if len(owners) == len(found) else found


def group_means(
    groups: np.ndarray, names: list, weights: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The weighted mean of the pairs' values in each named group."""
    owners = pd.Index(names).get_indexer(groups)
    pairs = np.flatnonzero(owners >= 0)
    matrix = shares(owners[pairs], pairs, weights[pairs], len(names), len(groups))
    return weighted_means(matrix, values.astype(float))


def mean_r(pairs: xr.Dataset, name: str = "r") -> float:
    """The mean r of a mapping or of its scores, by the pairs' weights, skipping missing values.

    `name` may be another of their variables, such as "r_normalized".

    Examples
    --------
    >>> pairs = xr.Dataset({"r": ("pair", [1.0, 0.0]), "weight": ("pair", [0.75, 0.25])})
    >>> nt.mean_r(pairs)
    0.75
    """
    if not isinstance(pairs, xr.Dataset) or name not in pairs or pairs[name].dims != ("pair",):
        raise TypeError(f"Give a mapping, or its scores, with {name!r} on 'pair'.")
    values = pairs[name].values
    return float(group_means(np.zeros(len(values), int), [0], weights_of(pairs), values)[0])
