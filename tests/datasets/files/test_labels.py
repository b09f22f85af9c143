import openpyxl
import pandas as pd
import pytest

import neurotopo as nt

EXPECTED = {"cat_1": "natural", "car": "man-made"}


def read(tmp_path, text, **options):
    path = tmp_path / "labels.csv"
    path.write_bytes(text.encode(options.pop("saved_as", "utf-8")))
    return nt.read_labels(path, **options).to_series().to_dict()


@pytest.mark.parametrize(
    "text",
    [
        "image,category\ncat_1,natural\ncar,man-made\n",
        "\ufeffImage;Category\r\ncat_1;Natural\r\n;\r\n\r\ncar;MAN-MADE",
        "File name\tkind\rcat_1.JPG\tnatural\rcar.png\tman-made\r",
        'Images, second try\n\n image | label \n "cat_1" | natural\u00a0\ncar|man-made\n',
        "Images, second try\nimage,label\ncat_1,natural\ncar,man-made\n",
        "sep=;\nnote;image_id;label;\na, b;C:\\cat_1.jpg;natural;\n;p/car.tif;man-made;\n",
        ",image,label\n0,cat_1,natural\n1,dog,\n2,fish,NA\n3,car,man-made\n4,car,Man-made\n",
        "image,label\ncat_1,natural\n# checked twice, by me\nimage,label\ncar,man-made\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    page = book.create_sheet("Labels")
    for row in (
        ["My labels"],
        [],
        [None, "nsdId", "Label"],
        [None, 3, "Natural "],
        [None, 4.0],
        [None, "7", "face"],
    ):
        page.append(row)
    page.merge_cells("C4:C5")
    book.save(path := tmp_path / "labels.xlsx")
    assert nt.read_labels(path).to_series().to_dict() == {3: "natural", 4: "natural", 7: "face"}
    book.copy_worksheet(page)
    book.save(path)
    with pytest.raises(ValueError, match="sheet="):
        nt.read_labels(path)
    assert nt.read_labels(path, sheet="Labels").size == 3


def test_ids(tmp_path):
    assert read(tmp_path, "id,label\n0,a\n12.0,b") == {0: "a", 12: "b"}
    assert read(tmp_path, "id,label\n007,a\n120,b") == {"007": "a", "120": "b"}
    assert read(tmp_path, "file,label\n1.png,a\nv1.2.png,b") == {"1": "a", "v1.2": "b"}
    assert read(tmp_path, "73KID,label\n1,a\n5,b") == {0: "a", 4: "b"}
    assert read(tmp_path, "item,a,b\nx,1,2", id_column="Item", column="B") == {"x": "2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,label\na,x\n\na.png,y", "'x' in row 2 of labels.csv, but 'y' in row 4"),
        ("image,label\na,man-made\nb,Man made", "'man-made' in row 2 and 'man made' in row 3"),
        ("image,label\na,x\n,y", "Row 3 .* has no image"),
        ("image,label\na,red, round", "Row 2 .* more cells"),
        ('image,label\na,"x\nb,y', "Row 2 .* quotation mark"),
        ('image,label,note\na,x,"oops\nb,y,\n', "Row 2 .* quotation mark"),
        ("image,label\na,x\nb;y\n", "Row 3 .* separator"),
        ("id;label\n1;x\n2;x\n1.000;y", "Row 4 .* '1.000' is not a plain whole number"),
        ("id,label\n1,x\n2,x\nTotal,2", "Row 4 .* 'Total'"),
        ("image,label\na,#REF!", "Row 2 .* spreadsheet error"),
        ("image,label\na,x\n#VALUE!,y", "Row 3 .* spreadsheet error"),
        ("73KID,label\n0,a", "Row 2 .* counts from 1"),
        ("image_01.jpg,x\nimage_02.jpg,y", "needs a header"),
        ("image,size,colour\na,1,red", "column= as one of 'size', 'colour'"),
        ("id,file,label\n1,a,x", "several columns of ids"),
        ("Images, draft\nimage,kind\na,x", "Rows 1 and 2 .* header"),
        ("image,label\n", "no labels"),
        ("", "needs a header"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_another_encoding_must_be_named(tmp_path):
    text = "image,label\na,café"
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read(tmp_path, text, saved_as="cp1252")
    assert read(tmp_path, text, saved_as="utf-16", encoding="utf-16") == {"a": "café"}


def test_the_real_table(real_data):
    path = real_data / "objects92/labels.csv"
    table = pd.read_csv(path, index_col="image")
    assert nt.read_labels(path).to_series().to_dict() == table.category.to_dict()
    assert nt.read_labels(path, column="Animacy").to_series().to_dict() == table.animacy.to_dict()


def test_events_without_a_picture_are_skipped(tmp_path):
    rows = ["onset duration trial_type stim_file", "0 1 natural a/cat_1.jpg", "2 1 rest n/a"]
    text = "\n".join([*rows, "4 1 press n/a", "6 1 man-made car.png"]).replace(" ", "\t")
    assert read(tmp_path, text) == EXPECTED


def test_a_far_formatted_cell_costs_nothing_and_limits_are_stated(tmp_path):
    book = openpyxl.Workbook()
    for row in (("image", "label"), *EXPECTED.items()):
        book.active.append(row)
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(path := tmp_path / "labels.xlsx")
    assert nt.read_labels(path).to_series().to_dict() == EXPECTED
    with pytest.raises(ValueError, match="over 2,000,000 rows"):
        read(tmp_path, "id,label\n" + "1,a\n" * 2_000_001)
