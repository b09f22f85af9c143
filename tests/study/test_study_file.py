import os

import numpy as np
import pytest
import xarray as xr
import yaml
import zarr
from PIL import Image
from unrelated import subjects

import neurotopo as nt
from neurotopo.commands.demo import STUDY_FILE
from neurotopo.study.analyses.encoding import encoding
from neurotopo.study.dry_run import dry_run
from neurotopo.study.file import read_study
from neurotopo.study.run import plan_study
from neurotopo.study.splits import split

DATA = "data: {kind: simulated, subjects: [1, 2], n_images: 30}\n"
BRAINS = "analyses: {brain_to_brain: }\n"
SHEET = "networks: {m: {simulated: {n_units: 100}}}\n"

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10))


def write(folder, text):
    (folder / "study.yaml").write_text(text, encoding="utf-8")
    return folder / "study.yaml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATA + BRAINS + "sede: 1", "unknown key 'sede'; the keys are title, seed"),
        (
            DATA + "analyses: {brain_to_brain: {algorithm: x}}",
            r"analyses\.brain_to_brain: .*keys are algorithms",
        ),
        (
            DATA + "analyses: {brain_to_brain: {algorithms: smooth}}",
            r"algorithms: .*'assign_smooth' or 'soft_match'.*'smooth'",
        ),
        (DATA + "analyses:", "analyses: needs one or more of brain_to_brain"),
        ("data: {kind: NSD}\n" + BRAINS, r"data\.kind: .*'nsd', 'algonauts'"),
        (
            "data: {kind: vim1, subjects: 1, hemi: lh}\n" + BRAINS,
            "'hemi' does not apply to kind: vim1",
        ),
        ("data: {kind: nsd, subjects: [1, 1]}\n" + BRAINS, r"data\.subjects: .*each once"),
        (
            "data: {kind: nsd, subjects: 1, root: nowhere}\n" + BRAINS,
            r"data\.root: there is nothing at",
        ),
        ("data: {kind: nsd, subjects: 1}\n" + BRAINS, "data: .*NSD_ROOT"),
        (
            "data: {kind: simulated, subjects: 1}\n" + BRAINS,
            "brain_to_brain: needs two or more subjects",
        ),
        (BRAINS, "data: is missing"),
        pytest.param("title: " + "[" * 2000 + "]" * 2000, "nested more than 20 deep", id="deep"),
        pytest.param(ALIASES, "more than 50,000 values", id="aliases"),
        pytest.param("#" * 300_000, "at most 200,000 bytes", id="long"),
        ("title: &a [*a]", "alias contains itself"),
        (DATA + "analyses: {brain_to_brain: {null_replicates: 100000000}}", "equal to 10000"),
        (DATA.replace("[1,", "[100307,") + BRAINS, "numbered from 1 to 100, but .* 100307"),
        (DATA + SHEET + "analyses: {model_to_brain: }", r"units of 'm'.*Try prior\.sheet_radius="),
        (DATA + BRAINS + DATA, "line 3 repeats the key 'data'"),
        (DATA + "analyses:\n\tbrain_to_brain:", "not valid YAML"),
        ("", "should be a section|is missing"),
        (
            DATA + BRAINS + "networks: {m: {weights: untrained}}",
            r"networks\.m: needs exactly one of",
        ),
        (
            DATA + SHEET + "analyses: {encoding: {networks: n}}",
            r"encoding\.networks: 'n' is not among.*: m",
        ),
        (
            DATA + SHEET + "analyses: {competition: {pools: {p: {a: m, b: m}}}}",
            "needs 654 units of 'm'",
        ),
        (
            DATA + "networks: {m: {model: resnet18}}\nanalyses: {encoding: }",
            r"networks\.m: .*needs pictures",
        ),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        nt.run_study(write(tmp_path, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_network_without_positions_is_refused(tmp_path):
    nt.save(nt.simulate("model", n_images=30).drop_vars(["x", "y"]), tmp_path / "flat.zarr")
    text = DATA + "networks: {m: {activations: flat.zarr}}\nanalyses: {model_to_brain: }"
    with pytest.raises(ValueError, match=r"units of 'm' lack; use algorithms: \[assign\]"):
        dry_run(write(tmp_path, text), None)


def test_files_as_people_type_them(tmp_path):
    text = (
        "\ufeff"
        + DATA
        + "networks: {no: {simulated: {}, alpha: 1e-1}, 0.10: {simulated: {}}}\n"
        + BRAINS
    )
    study = read_study(write(tmp_path, text.replace("\n", "\r\n")))
    assert (list(study.networks), study.networks["no"].alpha) == (["no", "0.10"], 0.1)


def test_keys_follow_inputs_and_parameters_but_not_names(tmp_path):
    nt.save(nt.simulate("model", n_images=30), tmp_path / "m.zarr")
    study = yaml.safe_load(
        DATA
        + "networks: {m: {activations: m.zarr}}\nanalyses: {brain_to_brain: , model_to_brain: }"
    )

    def keys(**changes):
        return set(plan_study(read_study(write(tmp_path, yaml.dump(study | changes)))).tasks)

    def jobs(changed):
        return {key.split("-")[0] for key in changed}

    before = keys()
    assert keys(title="Other", networks={"renamed": study["networks"]["m"]}) == before
    assert before < keys(data=study["data"] | {"subjects": [1, 2, 3]})
    assert jobs(keys(prior={"cutoff": 2}) - before) == {"mapping", "measure", "null"}
    nt.save(nt.simulate("model", n_images=30, seed=1), tmp_path / "m.zarr", overwrite=True)
    assert jobs(keys() - before) == {"activations", "mapping", "measure", "null"}


def test_what_is_edited_in_place_is_read_again_and_a_revision_repeats_only_its_job(
    tmp_path, monkeypatch
):
    pytest.importorskip("torch")
    nt.save(nt.simulate(n_subjects=1, n_images=20), tmp_path / "s.zarr")
    (tmp_path / "pictures").mkdir()
    for number in range(20):
        Image.new("RGB", (8, 8), number).save(picture := tmp_path / f"pictures/{number}.bmp")
    text = "data: {kind: stores, stores: {1: s.zarr}, images: pictures}\nanalyses: {encoding: }\n"
    text += "networks: {m: {model: timm/test_resnet, weights: untrained, layer: fc}}"
    path, seen = write(tmp_path, text), set()

    def new_jobs():
        new = set(plan_study(read_study(path)).tasks) - seen
        seen.update(new)
        return {key.split("-")[0] for key in new}

    new_jobs()
    zarr.open_array(tmp_path / "s.zarr/data_array")[1000, 0, 0] = 5
    assert new_jobs() == {"brain", "census", "encoding"}
    before = picture.stat()
    Image.new("RGB", (8, 8), "red").save(picture)
    os.utime(picture, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert new_jobs() == {"extract", "encoding"}
    nt.save(nt.load(tmp_path / "s.zarr").compute(), tmp_path / "s.zarr", overwrite=True)
    monkeypatch.setattr(encoding, "revision", encoding.revision + 1)
    assert new_jobs() == {"encoding"}


def test_a_dry_run_gives_subtotals_and_writes_nothing(tmp_path):
    listing = dry_run(path := write(tmp_path, DATA + BRAINS), tmp_path / "out")
    assert "brain_to_brain 89 of 89" in " ".join(listing.split()) and len(listing.splitlines()) < 8
    listing = dry_run(path, tmp_path / "out", tasks=True)
    assert listing.count(" s  map subject") == 4
    assert listing.count("images nulls 90 to 98") == 4
    assert not (tmp_path / "out").exists()


def test_a_dry_run_costs_what_is_not_there_yet_and_says_so(tmp_path):
    text = "data: {kind: nsd, subjects: [1, 3], hemi: rh, min_repeats: 3, root: later}\n"
    text += "networks: {m: {activations: later.zarr}}\n"
    path = write(tmp_path, text + "analyses: {model_to_brain: , similarity: {labels: later.csv}}")
    listing = dry_run(path, None)
    assert "subject 3: 19,165 voxels and 6,234 images" in listing
    assert "networks.m: one layer of 25,088 units" in listing and " h " in listing
    with pytest.raises(ValueError, match="there is nothing at"):
        nt.run_study(path, tmp_path / "out")


def test_a_folder_of_someone_elses_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(FileExistsError, match="not a study's"):
        nt.run_study(write(tmp_path, DATA + BRAINS), tmp_path)


@pytest.mark.parametrize(
    ("pictures", "option", "rule"),
    [
        ("", "", "the last by label"),
        (", images: .", "", "at random"),
        ("", "held_out: random", "at random"),
    ],
)
def test_only_what_may_be_a_time_series_holds_out_its_end(tmp_path, pictures, option, rule):
    nt.save(nt.simulate(n_subjects=2, n_images=30), tmp_path / "s.zarr")
    data = f"data: {{kind: stores, stores: {{1: s.zarr, 2: s.zarr}}{pictures}}}\n"
    (found,) = plan_study(read_study(write(tmp_path, data + BRAINS + option))).of_job(split)
    assert (found.tags["which"], found.task.parameters["test"][0] == 24) == (rule, "last" in rule)


def test_the_demo_has_both_kinds_of_mapping_and_their_nulls():
    listing = dry_run(STUDY_FILE, None, tasks=True)
    assert "map subject 2 to subject 1" in listing
    assert "positions nulls 10 to 18 of subject 3 to topographic" in listing


def test_a_seed_holds_out_the_images_that_encode_does(tmp_path):
    plan = plan_study(read_study(write(tmp_path, DATA + BRAINS + "seed: 5")))
    held_out = split(**plan.of_job(split)[0].task.parameters)
    brain, model = nt.simulate(n_subjects=1, n_images=30), nt.simulate("model", n_images=30)
    scores = nt.encode(model[:5], brain[:5], test=0.2, seed=5, alphas=1)
    assert held_out.image[held_out].values.tolist() == scores.attrs["test_images"]


def test_labels_that_count_from_one_are_refused_as_by_category_contrast(tmp_path):
    rows = "".join(f"{image},{'ab'[image % 2]}\n" for image in range(1, 31))
    (tmp_path / "labels.csv").write_text("image,label\n" + rows)
    text = DATA + "analyses:\n  similarity:\n    labels: labels.csv\n"
    with pytest.raises(ValueError, match=r"1 of the 30 labels match no image.*drop_unseen"):
        dry_run(write(tmp_path, text), None)
    assert "similarity" in dry_run(write(tmp_path, text + "    drop_unseen: true"), None)


def test_a_time_series_is_never_split_at_random(tmp_path):
    nt.save(xr.concat(subjects("smoothed", np.random.default_rng(0), 2), "subject"), tmp_path / "s")
    text = "data: {kind: stores, stores: {1: s, 2: s}, images: .}\n" + BRAINS + "n_splits: 2\n"
    first, second = plan_study(read_study(write(tmp_path, text))).of_job(split)
    assert [each.task.parameters["test"][0] for each in (first, second)] == [96, 72]
    assert "time series" in first.tags["assumed"] and first.tags["fitted"] < 96
    with pytest.raises(ValueError, match="serial: false"):
        dry_run(write(tmp_path, text + "held_out: random"), None)
    text = text.replace("images: .", "serial: false")
    assert plan_study(read_study(write(tmp_path, text))).of_job(split)[0].tags["fitted"] == 96
