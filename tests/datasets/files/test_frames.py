import pytest

from neurotopo.datasets.files.tables.frame_lists import STIMULUS_HEADERS, read_frames


def read(folder, text):
    (folder / "frames.txt").write_text(text, encoding="utf-8")
    return read_frames(folder / "frames.txt", 3, STIMULUS_HEADERS).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "7\n8\n7",
        "\ufeff7.0\r\n8.0\r\n7.0\r\n\r\n",
        "7,8,7\n",
        "Labels\n7\n8\n7\n",
        "My frames\n\nonset\tstim_file\n0\t7\n2\t8\n4\t7\n",
    ],
)
def test_lists_and_tables_give_the_same(tmp_path, text):
    assert read(tmp_path, text) == [7, 8, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label\n7\n8\n", "has 2 values"),
        ("what\n7\n8\n7\n", "If it has a header, name that 'stimulus'"),
        ("1,7\n1,8\n2,7\n", "one value on each line"),
        ("run,label\n1,7\n1,\n2,7\n", "no value for frame 2"),
        ("face\nhouse\nFace\n", "spell them alike"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
