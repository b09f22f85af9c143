import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import neurotopo as nt


@pytest.fixture(scope="module")
def own():
    study = nt.simulate(n_subjects=2, n_images=60)
    return {
        "ann": study[:900:3, :, 0].drop_vars("subject"),
        "bo": study[::4, ::-1, 1].drop_vars("subject"),
    }


def outer_join(own):
    parts = [each.assign_coords(subject=name) for name, each in own.items()]
    return xr.concat(parts, "subject", join="outer", coords="different", compat="equals")


def results(ann, bo):
    fit, test = (
        [side.sel(image=part) for side in (ann, bo)] for part in (range(40), range(40, 60))
    )
    mapping = nt.assign_smooth(*fit, source_radius=15, target_radius=15, max_iter=2)
    scores = nt.score(mapping, *test)
    null = nt.null_mappings(mapping, *fit, nt.correspondence, n_replicates=2)
    encoded = nt.encode(ann, bo, test=range(40, 60), warn=False)
    for values in (mapping, bo.roi):
        nt.plot_sheet(values)
    plt.close("all")
    return [
        *(
            mapping.r,
            scores.r_normalized,
            nt.score_by_roi(mapping, scores).r,
            null.replicates.sel(null="images"),
        ),
        *(nt.correspondence(mapping).n_total, nt.correspondence_chance(mapping)),
        *(nt.ripley_k(mapping), nt.count_clusters(mapping), nt.spatial_entropy(mapping)),
        *(encoded.r.dropna("voxel"), nt.noise_ceiling(bo).dropna("voxel")),
        nt.rdm(bo, by="roi").sortby(["image", "other_image"]),
    ]


@pytest.mark.parametrize("join", [nt.stack_subjects, outer_join])
@pytest.mark.parametrize("has_positions", [True, False])
def test_a_stacked_subject_gives_what_it_gives_alone(own, join, has_positions, tmp_path):
    if not has_positions:
        axes = ["x", "y", "sphere_x", "sphere_y", "sphere_z"]
        own = {name: each.drop_vars(axes) for name, each in own.items()}
    stacked = join(own)
    if has_positions:
        stacked = nt.load(nt.save(stacked, tmp_path / "stacked.zarr"))
    found = results(*(stacked.sel(subject=name) for name in own))
    for joined, alone in zip(found, results(*own.values()), strict=True):
        if isinstance(alone, xr.Dataset):
            joined, alone = (each[next(iter(each))] for each in (joined, alone))
        np.testing.assert_allclose(joined, alone, atol=1e-4)
    path = nt.export_map(stacked.sel(subject="ann"), tmp_path / "ann.func.gii")
    assert nt.open_responses(path).count() == own["ann"].size


def test_stacking_is_lazy_and_refuses_what_does_not_meet(own, never_compute):
    with never_compute():
        stacked = nt.stack_subjects(
            {name: each.copy(data=each.chunk().data) for name, each in own.items()}
        )
    assert (stacked.dims, stacked.hemi.dims) == (("voxel", "image", "subject"), ("voxel",))
    with pytest.raises(ValueError, match="shared_images"):
        nt.stack_subjects(own | {"cy": own["bo"][:, :9]})
    with pytest.raises(ValueError, match="'cy' lack the coordinate 'n_repeats'"):
        nt.stack_subjects(own | {"cy": own["bo"].drop_vars("n_repeats")})


def test_real_subjects_with_their_own_voxels(real_data):
    own = {}
    for path in sorted((real_data / "white2019_words").glob("sub*.npz"))[:4]:
        with np.load(path) as data:
            coords = {"image": data["conditions"], "roi": ("voxel", data["hemisphere"])}
            own[path.stem] = xr.DataArray(data["responses"], coords, ("image", "voxel"))
    stacked = nt.stack_subjects(own)
    rdms = nt.rdm(stacked, by="roi")
    ceiling = nt.subject_ceiling(stacked, test=0.25, folds=3, alphas=[1e2])
    for name, alone in own.items():
        np.testing.assert_allclose(rdms.sel(subject=name), nt.rdm(alone, by="roi"), atol=1e-6)
        assert ceiling.r.sel(subject=name).count() == alone.sizes["voxel"]
    mapping = nt.assign(stacked.sel(subject="sub01"), stacked.sel(subject="sub02"))
    np.testing.assert_allclose(mapping.r, nt.assign(own["sub01"], own["sub02"]).r)


def test_a_small_subject_and_runs_of_its_own(own):
    own = {"ann": own["ann"][:100], "bo": own["bo"]}
    own = {
        name: each.assign_coords(run=("image", np.arange(60) // 20)) for name, each in own.items()
    }
    stacked = nt.stack_subjects(own)
    assert (
        nt.assign_smooth(
            *stacked.transpose("subject", ...), source_radius=20, target_radius=20, max_iter=1
        ).sizes["pair"]
        == 100
    )
    assert not nt.rdm(stacked).n_left_out.any()
    alone = nt.zscore_runs(own["bo"])
    np.testing.assert_allclose(
        nt.zscore_runs(stacked).sel(subject="bo", voxel=alone.voxel, image=alone.image),
        alone,
        atol=1e-5,
    )
