import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import FirstLevelModel, compute_regressor
from nilearn.masking import apply_mask
from trees import write_mgh

import neurotopo as nt

pytestmark = pytest.mark.filterwarnings("ignore:.*(mask|contrast|Coercing)")


@pytest.fixture
def haxby(real_data):
    folder = real_data / "haxby2001"
    runs = [[folder / f"run{k}{end}" for k in (1, 2)] for end in (".nii.gz", "_events.tsv")]
    return *runs, folder / "vt.nii.gz"


def with_nilearn(bold, events, mask, names, **options):
    model = FirstLevelModel(t_r=2.5, mask_img=mask).fit(bold, events, **options)
    maps = [model.compute_contrast(name, output_type="effect_size") for name in names]
    return apply_mask(maps, mask).T


def test_conditions_and_trials_equal_nilearn(haxby, tmp_path):
    bold, events, mask = haxby
    found = nt.estimate_responses(bold, events, mask=mask, per="condition")
    expected = with_nilearn(bold, events, mask, found.image.values.tolist())
    np.testing.assert_allclose(found, expected, atol=1e-4)

    table = pd.read_csv(events[0], sep="\t").assign(stim_file=[f"s/{n}.png" for n in "abab"] * 2)
    table.loc[2, "stim_file"] = "n/a"
    table[::-1].to_csv(path := tmp_path / "events.csv", sep=";", decimal=",", index=False)
    motion = pd.DataFrame(np.random.default_rng(0).normal(size=(121, 3)), columns=["x", "y", "z"])
    motion.to_csv(confounds := tmp_path / "confounds.tsv", sep="\t", index=False)
    options = {"column": "stim_file", "confounds": confounds, "confound_columns": ["x", "z"]}
    trials = nt.estimate_responses(bold[0], path, mask=mask, **options)
    assert trials.image.values.tolist() == ["a#1", "b#1", "b#2", "a#2", "b#3", "a#3", "b#4"]
    table = table.drop(index=2, columns="stim_file")
    expected = with_nilearn(bold[0], table, mask, table.trial_type, confounds=motion[["x", "z"]])
    np.testing.assert_allclose(trials, expected, atol=1e-4)


def test_planted_amplitudes_on_a_surface_with_bids_timing(tmp_path):
    onsets, amplitudes = [6.0, 30, 55, 80], np.array([1.0, -2, 0.5, 3])
    events = np.array([onsets, [2] * 4, amplitudes])
    signal = compute_regressor(events, "glover", 0.7 + 1.5 * np.arange(80))[0][:, 0]
    series = np.c_[100 + signal - signal.mean(), np.full(80, 7), np.zeros(80)]
    bold = write_mgh(tmp_path / "hemi-L_bold.mgh", series)
    (tmp_path / "hemi-L_bold.json").write_text(
        json.dumps({"RepetitionTime": 1.5, "StartTime": 0.7})
    )
    table = pd.DataFrame({"onset": onsets, "duration": 2, "trial_type": [7, 8, 9, 10]})
    table.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    found = nt.estimate_responses(bold, tmp_path / "events.tsv")
    np.testing.assert_allclose(found.sel(image=[7, 8, 9, 10])[0], amplitudes, atol=1e-3)
    assert found[1:].isnull().all()


def test_what_would_give_wrong_betas_is_refused(haxby, tmp_path):
    bold, events, _ = haxby
    table = pd.read_csv(events[0], sep="\t")

    def refused(message, bold=bold[0], table=table, **options):
        table.to_csv(tmp_path / "events.tsv", sep="\t", index=False, na_rep="n/a")
        with pytest.raises(ValueError, match=message):
            nt.estimate_responses(bold, options.pop("events", tmp_path / "events.tsv"), **options)

    refused("another run", bold, events=events[::-1])
    refused("each of 2 runs", bold)
    refused("in seconds", table=table.assign(onset=1000 * table.onset))
    refused("too early for its response", table=table.replace({"onset": {265.0: 299.0}}))
    refused("Row 2 .* duration", table=table.assign(duration=np.nan))
    refused("cannot be told apart", table=pd.concat([table, table[:1]]))
    copy = shutil.copy(bold[0], tmp_path / "bold.nii.gz")
    (tmp_path / "bold.json").write_text('{"RepetitionTime": 2}')
    refused("in doubt", copy)
    image = nib.load(bold[0])
    centred = image.get_fdata() - image.get_fdata().mean(axis=3, keepdims=True)
    nib.Nifti1Image(centred, image.affine).to_filename(path := tmp_path / "centred.nii")
    refused("Give t_r=", path)
    refused("neither centred", path, t_r=2.5)
