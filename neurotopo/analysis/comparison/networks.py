"""Several networks against several brains, in one table."""

from typing import Any

import numpy as np
import xarray as xr

from neurotopo.analysis.comparison.by_prediction import by_prediction, held
from neurotopo.analysis.comparison.by_similarity import by_similarity
from neurotopo.analysis.comparison.entrants import (
    Brains,
    Networks,
    is_rdm,
    named_brains,
    named_networks,
)
from neurotopo.analysis.comparison.held_out import Predictor, for_shifting
from neurotopo.analysis.comparison.options import Options
from neurotopo.analysis.encoding.folds import plan_split
from neurotopo.mapping.costs.budget import Budget, Memory
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.options import require_choice, require_count, require_given
from neurotopo.schema.rdms import rdm_images
from neurotopo.schema.responses import (
    MIN_IMAGES,
    mark_simulated,
    same_images,
    single_subject,
)

METHODS = ("soft_match", "assign", "encoding", "rsa")
_N_COMPONENTS = 1000


def compare_networks(
    networks: Networks,
    brains: Brains,
    *,
    method: str = "soft_match",
    by: str | None = None,
    test: Any = None,
    n_units: int | None = None,
    n_components: int | None = _N_COMPONENTS,
    n_bootstraps: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    memory: Memory = None,
    device: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Score each network against the brains, and test each difference over images and subjects.

    Parameters
    ----------
    networks
        A dict of responses by name, or one array. Each layer is scored on its own.
    brains
        Responses with the dimension `subject`, a dict or list of subjects', or one subject's.
        All have the same images. For "rsa", networks and brains may also be RDMs.
    method
        "soft_match", "assign" and "encoding" give the mean r of held-out predictions. "rsa" gives
        Spearman's correlation of the RDMs, on all the images.
    by
        A coordinate of the voxels, such as "roi". Each of its values is fitted and scored apart.
    test
        The held-out images, as for `encode`; by default a fifth.
    n_units
        How many responsive units of each network to draw for each subject. By default all, but for
        "assign", whose score grows with their number, as many as the smallest network has.
    n_components, memory, device
        As for `encode`, and for `assign`.

    Returns
    -------
    A Dataset. On `network` it has `score`, the mean over subjects, from `low` to `high`. On
    `(network, other_network)` it has `difference`, its interval, `p`, and `p_corrected` over all
    pairs and regions. `ceiling_lower` is what other subjects score, and `ceiling_upper` the most
    that the noise allows. `subject_score` has the dimension `subject`.

    Examples
    --------
    >>> networks = {"related": nt.simulate("model"), "unrelated": nt.simulate("model", seed=1)}
    >>> table = nt.compare_networks(networks, nt.simulate(n_subjects=4), method="rsa")
    >>> bool(table.p_corrected.sel(network="related", other_network="unrelated") < 0.05)
    True
    """
    require_choice("method", method, METHODS)
    require_count("seed", seed, minimum=0)
    entrants, subjects = named_networks(networks), named_brains(brains)
    labelled = {f"networks[{name!r}]": own for name, own in entrants.items()}
    labelled |= {f"brains[{name!r}]": own for name, own in subjects.items()}
    is_mapped = method in ("soft_match", "assign")
    for option, is_stray in {
        "test": test is not None and method == "rsa",
        "n_units": n_units is not None and method == "rsa",
        "n_components": n_components != _N_COMPONENTS and method != "encoding",
        "memory": memory is not None and not is_mapped,
        "device": device is not None and not is_mapped,
    }.items():
        if is_stray:
            raise ValueError(f"{option}= does not apply to method={method!r}.")
    if method != "rsa" and (rdms := [name for name, own in labelled.items() if is_rdm(own)]):
        raise ValueError(f"{rdms[0]} is an RDM, so only method='rsa' can use it.")
    for name, own in labelled.items():
        rdm_images(own, name) if is_rdm(own) else single_subject(own, name)
    images = same_images(MIN_IMAGES, **labelled)
    options = Options(by, n_bootstraps, level, seed, progress)
    if method == "rsa":
        result = by_similarity(entrants, subjects, images, options)
    else:
        require_given(require_count, n_units=n_units, n_components=n_components)
        subjects = {
            name: held(single_subject(own), f"subject {name}", progress)
            for name, own in subjects.items()
        }
        everything = [*entrants.values(), *subjects.values()]
        split = plan_split(
            Dependence.of(*everything, same_pictures=list(entrants.values())),
            *everything,
            test=0.2 if test is None else test,
            is_regression=method == "encoding",
            folds=5 if method == "encoding" else 2,
            seed=seed,
        )
        predictor = Predictor(
            method, for_shifting(split), n_components, Budget.of(memory, device), progress
        )
        result = by_prediction(entrants, subjects, predictor, n_units, options)
    names = np.array(list(entrants))
    result = result.assign_coords(
        network=names, other_network=names, subject=np.array(list(subjects))
    )
    grouped = result.attrs.pop("by")
    result = result.rename(group=grouped) if grouped else result.squeeze("group", drop=True)
    return mark_simulated(result.assign_attrs(method=method, seed=seed), *labelled.values())
