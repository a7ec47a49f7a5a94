"""Label files as people have them."""

import json
import os
import shutil
import unicodedata
from pathlib import Path

import openpyxl
import pytest

import libfs
from libfs import LibfsError, LibfsWarning, read_source
from tests.making import picture

pytestmark = pytest.mark.filterwarnings("ignore::libfs.LibfsWarning")
NAMES, LABELS = ["a.jpg", "b.jpg", "c.jpg"], ["fox", "deer", "fox"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(*(f"set/{name}" for name in NAMES))


def write_images(*paths):
    for seed, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(path, "JPEG")


def table_of(header, row):
    return "\n".join([header, *(row.format(name=name, id=name[0], label=label) for name, label in zip(NAMES, LABELS))])


def read(text, name="set/labels.csv", encoding="utf-8", **options):
    Path(name).write_text(text, encoding)
    table = read_source(name, **options).labelled()
    return [os.path.relpath(image) for image in table.images], table.labels


EXPECTED = ([f"set/{name}" for name in NAMES], LABELS)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,breed", "{id},{label}"),
        ("filename,species,camera", "{name},{label},3"),
        ("Bild;Art", "{name};{label}"),
        (",image_id,dx", "7,{id},{label}"),
        ("id,picture,verdict,notes", "9,{name},{label},blurred"),
        ("path,label", "{name},{label}\u200b"),
        ("path,label,notes", '{name},{label},"one line\nand, then, another"'),
        ("path,label", "C:\\Users\\Ann\\set\\{name},{label}"),
        ("annotation_id,choice,id,image", "1,{label},2,/data/upload/3/8f2c1a9b-{name}"),
        ("image,choice", "/data/local-files/?d={name},{label}"),
    ],
)
def test_a_layout_with_one_plain_reading_is_read(header, row):
    assert read(table_of(header, row)) == EXPECTED


def test_images_in_one_subfolder_are_found_and_two_such_folders_need_the_option():
    text = table_of("id,label", "{id},{label}")
    with pytest.warns(LibfsWarning, match="took 'a' to mean set/a"):
        assert read(text, "labels.csv") == EXPECTED
    shutil.copytree("set", "test")
    with pytest.raises(LibfsError, match="like set/a or those like test/a.*--image-root"):
        read(text, "labels.csv")
    assert read(text, "labels.csv", image_root="set") == EXPECTED


def test_a_path_in_two_columns():
    write_images("north/1.JPG", "south/1.JPG")
    expected = (["north/1.JPG", "south/1.JPG"], ["fox", "deer"])
    assert read("File,RelativePath,label\n1.JPG,north,fox\n1.JPG,south,deer", "l.csv") == expected
    text = "File,Site,label\n1.JPG,north,fox\n1.JPG,south,deer"
    assert read(text, "l.csv", path_column=["site", "file"]) == expected


@pytest.mark.parametrize(
    ("header", "row", "message", "option"),
    [
        ("file,animal,mood", "{name},{label},calm", "columns are: file, animal, mood.*--label-column", "animal"),
        ("file,camera", "{name},{label}", "columns are: file, camera.*--label-column", "camera"),
        ("left,right,label", "{name},c.jpg,{label}", "columns are: left, right, label.*--path-column", "left"),
    ],
)
def test_two_readings_name_the_option_that_settles_them(header, row, message, option):
    with pytest.raises(LibfsError, match=message):
        read(table_of(header, row))
    keyword = "path_column" if "path" in message else "label_column"
    assert read(table_of(header, row), **{keyword: option}) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        'path,label,notes\na.jpg,fox,"blurry\nb.jpg,deer,\nc.jpg,fox,\n',
        'path,label,notes\na.jpg,fox,"blurry\nb.jpg,deer,nail of 5"\nc.jpg,fox,\n',
        'id;notes;label\na;"blurry;fox\nb;;deer\n',
    ],
)
def test_a_quote_that_swallows_rows_is_refused_by_its_line(text):
    with pytest.raises(LibfsError, match="line 2.*unclosed quote"):
        read(text)


@pytest.mark.parametrize(
    ("encoding", "first", "second"),
    [
        ("cp1251", "лиса", "олень"),
        ("cp1250", "żubr", "jeleń"),
        ("mac-roman", "café", "thé"),
        ("shift-jis", "良品", "不良品"),
        ("cp1252", "Bär", "Löwe"),
    ],
)
def test_other_encodings_are_read_and_said(encoding, first, second):
    text = f"path,label\r\na.jpg,{first}\r\nb.jpg,{second}\r\nc.jpg,{first}\r\n"
    with pytest.warns(LibfsWarning, match=f"not Unicode. Read as .*'{first}'.*--encoding"):
        assert read(text, encoding=encoding)[1] == [first, second, first]


def test_the_encoding_option_decides(cli, tiny):
    Path("set/l.csv").write_text("path,label\na.jpg,αλεπού\nb.jpg,Ω\n", "cp737")
    done = cli("fit", "set/l.csv", "-o", "m", "--encoding", "cp737", "--backbone", tiny[0])
    assert "αλεπού" in done.out
    assert "Unicode" not in done.err
    assert "--encoding" in cli("fit", "set/l.csv", "-o", "m", "--encoding", "utf-8", status=1).err


def test_a_workbook_reads_as_it_looks():
    book = openpyxl.Workbook()
    book.active.append(["About this survey"])
    page = book.create_sheet("Labels")
    for row in [["Spring"], [], ["File name", "Class"], ["a.jpg", 14], ["b.jpg", 7.0], ["c.jpg", "=x"]]:
        page.append(row)
    page["B4"].number_format, page["B6"].data_type = "00000", "s"
    book.save("set/labels.xlsx")
    with pytest.warns(LibfsWarning, match="rows of the worksheet 'Sheet'"):
        assert read_source("set/labels.xlsx").labels == ["00014", "7", "=x"]
    Path("set/labels.xlsx").write_bytes(b"PK damaged")
    with pytest.raises(LibfsError, match="no Excel workbook"):
        read_source("set/labels.xlsx")


def label_studio_task(name, *choices):
    results = [[{"type": "choices", "value": {"choices": [choice]}}] for choice in choices]
    return {
        "id": 1,
        "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
        "annotations": [{"result": result} for result in results],
        "predictions": [{"result": [{"type": "choices", "value": {"choices": ["wolf"]}}]}],
    }


def test_a_label_studio_export():
    tasks = [*map(label_studio_task, NAMES, LABELS), label_studio_task("d.jpg")]
    assert read(json.dumps(tasks), "export.json") == EXPECTED
    with pytest.raises(LibfsError, match="annotations of task 1 disagree"):
        read(json.dumps([label_studio_task("a.jpg", "fox", "deer")]), "export.json")


def test_a_folder_takes_its_labels_from_its_metadata_file():
    write_images("set/new.jpg")
    Path("set/metadata.csv").write_text(table_of("file_name,label,site", "{name},{label},{id}"))
    assert read_source("set").labels == [*LABELS, ""]
    with pytest.warns(LibfsWarning, match="left out 1 images"):
        assert read_source("set").labelled().column("site") == ["a", "b", "c"]


def test_metadata_that_contradicts_class_folders_needs_the_option():
    write_images("two/x/1.jpg", "two/x/2.jpg", "two/y/3.jpg")
    Path("two/metadata.csv").write_text("file_name,label\nx/1.jpg,0\nx/2.jpg,0\ny/3.jpg,1")
    assert read_source("two").labelled().labels == ["x", "x", "y"]
    Path("two/metadata.csv").write_text("file_name,label\nx/1.jpg,fox\nx/2.jpg,deer\ny/3.jpg,fox")
    with pytest.raises(LibfsError, match="give different classes.*--label-column"):
        read_source("two").labelled()
    assert read_source("two", label_column="label").labelled().labels == LABELS


def test_a_path_may_mix_forms_of_accents_and_differ_in_case():
    on_disk = f"{unicodedata.normalize('NFD', 'forêt')}/été/a.JPG"
    write_images(on_disk)
    assert read("path,label\nforêt/été/a.jpg,fox", "l.csv") == ([on_disk], ["fox"])


def test_a_file_with_no_image_to_be_found_gets_one_message(cli, tiny, tmp_path):
    Path("l.csv").write_text("path,label\n" + "".join(f"card/{i}.jpg,{i % 2}\n" for i in range(30)))
    (message,) = cli("fit", "l.csv", "-o", "m", "--backbone", tiny[0], status=1).err.splitlines()
    assert "none of the 30 images" in message
    assert str(tmp_path) in message


def test_a_missing_image_is_never_replaced_by_a_namesake():
    write_images("card1/1.jpg", "card2/2.jpg")
    assert read("path,label\ncard1/1.jpg,fox\ncard1/2.jpg,deer", "l.csv")[0] == ["card1/1.jpg", "card1/2.jpg"]


def test_what_is_left_out_is_counted():
    tally = libfs.Tally(report=print)
    read("path,label,x,y,w,h\na.jpg,fox,1,2,3,4\n,,5,5,5,5\n,,,,,\n", tally=tally)
    unclear = "columns that look like boxes, x, y, w, h; boxes are read from xmin, ymin, xmax, ymax"
    assert tally.left_out == {"rows that name no image": 1, unclear: 4}


def test_a_label_goes_with_the_content_that_it_was_given_to(cli, photos, tiny):
    backbone = ["--backbone", tiny[0]]
    cli("fit", "photos", "-o", "m", *backbone)
    cli("suggest", "m", "set", "-o", "todo.csv")
    Path("todo.csv").write_text(Path("todo.csv").read_text().replace(".jpg,,", ".jpg,new,"))
    assert "on 15 images" in cli("fit", "photos", "todo.csv", "-o", "m", *backbone).out
    picture(99).save("set/b.jpg")
    done = cli("fit", "photos", "todo.csv", "-o", "m", *backbone)
    assert "on 14 images" in done.out
    assert "Skipped set/b.jpg (todo.csv" in done.err
    cli("extract", "todo.csv", "-o", "f.h5", *backbone)
    assert len(libfs.read_features("f.h5")[1]) == 2
    with pytest.warns(LibfsWarning, match="set/b.jpg.*has changed"):
        assert len(libfs.evaluate(libfs.load("m"), "todo.csv").truth) == 2


def test_whole_paths_survive_a_move_of_the_project(tmp_path):
    text = table_of("path,label", f"{tmp_path}/old/project/set/{{name}},{{label}}")
    assert read(text, "corrections.csv") == EXPECTED
