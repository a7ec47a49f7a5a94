"""Boxes from each kind of file, checked against pixels that were cut by hand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import libfs
from libfs import LibfsError, LibfsWarning, Region, UnreadableImageError, read_source
from libfs.data.boxes import row_image
from libfs.data.labels import with_groups
from libfs.extractors import pixels
from libfs.features import tiles, window
from libfs.features.planning import choose_backbones, with_latest_labels
from libfs.features.rows import load_rows
from tests.making import COLOURS, picture

pytestmark = pytest.mark.filterwarnings("ignore::libfs.LibfsWarning")
RED, BLUE = (20, 20, 60, 40), (120, 40, 180, 80)
ROWS = [("a.jpg", "red", RED), ("a.jpg", "blue", BLUE), ("b.jpg", "red", RED), ("b.jpg", "blue", BLUE)]
CORNERS = {"red": [20, 20, 40, 20], "blue": [120, 40, 60, 40]}
SHARES = {"red": [0.1, 0.2, 0.2, 0.2], "blue": [0.6, 0.4, 0.3, 0.4]}
CENTRES = {"red": "0.2 0.3 0.2 0.2", "blue": "0.75 0.6 0.3 0.4"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Two photos of 200 x 100 with a red and a blue patch. The second is stored on its side."""
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    photos = [picture(seed, (200, 100)) for seed in range(2)]
    for photo in photos:
        photo.paste(COLOURS["red"], RED)
        photo.paste(COLOURS["blue"], BLUE)
    turned = Image.Exif()
    turned[0x0112] = 6
    photos[0].save("images/a.jpg")
    photos[1].rotate(90, expand=True).save("images/b.jpg", exif=turned)


@pytest.fixture
def decodings(monkeypatch):
    calls, decode_for = [], pixels.decode_for
    monkeypatch.setattr(pixels, "decode_for", lambda *given: calls.append(given[1]) or decode_for(*given))
    return calls


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text, indent=1))
    return name


def csv_file(rows=ROWS, header="xmin,ymin,xmax,ymax", name="boxes.csv"):
    lines = [",".join([f"images/{image}", label, *map(str, box)]) for image, label, box in rows]
    return write(name, "\n".join([f"path,label,{header}", *lines]))


def coco():
    numbers = {"a.jpg": 7, "b.jpg": 3, "red": 90, "blue": 2}
    return {
        "images": [
            {"id": numbers[name], "file_name": name, "width": 200, "height": 100} for name in ("a.jpg", "b.jpg")
        ],
        "categories": [{"id": numbers[name], "name": name} for name in CORNERS],
        "annotations": [
            {"image_id": numbers[image], "category_id": numbers[label], "bbox": CORNERS[label]}
            for image, label, _ in ROWS
        ],
    }


def yolo(names="names: [blue, red]"):
    write("labels/a.txt", f"1 {CENTRES['red']}\n0 {CENTRES['blue']}\n")
    write("labels/b.txt", f"1 0.1 0.2 0.3 0.3 0.2 0.4\r\n\r\n0 {CENTRES['blue']}")
    return write("data.yaml", names)


def megadetector():
    animals = [{"category": "1", "conf": 0.9, "bbox": box} for box in SHARES.values()]
    faint = {"category": "1", "conf": 0.25, "bbox": [0, 0, 1, 1], "classifications": [["0", 1]]}
    person = {"category": "2", "conf": 0.9, "bbox": [0, 0, 0.5, 1]}
    return {
        "info": {"detector_metadata": {"typical_detection_threshold": 0.3}},
        "detection_categories": {"1": "animal", "2": "person"},
        "images": [
            {"file": "images\\a.jpg", "detections": [faint, *animals, animals[0]]},
            {"file": "images/empty.jpg", "detections": []},
            {"file": "images/broken.jpg", "failure": "cannot open", "detections": None},
            {"file": "images/b.jpg", "detections": [*animals, person]},
        ],
    }


def listed(table):
    return [(Path(image).name, label, box) for image, label, box in zip(table.images, table.labels, table.boxes)]


def regions():
    return [(Region(f"images/{image}", box), label) for image, label, box in ROWS]


class Regions(torch.utils.data.Dataset):
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, position):
        return regions()[position]


SOURCES = {
    "csv": csv_file,
    "sizes": lambda: csv_file([(*row[:2], CORNERS[row[1]]) for row in ROWS], "Left,Top,Width,Height"),
    "shares": lambda: csv_file([(*row[:2], np.divide(row[2], [200, 100] * 2)) for row in ROWS]),
    "frame": lambda: pd.read_csv(csv_file()),
    "coco": lambda: write("annotations/train.json", coco()),
    "yolo": yolo,
    "yolo mapping": lambda: yolo("train: ../images\nnames:\n  1: red\n  0: blue"),
    "yolo folder": lambda: yolo() and Path.cwd(),
    "regions": regions,
    "frame of regions": lambda: pd.DataFrame(regions(), columns=["image", "label"]),
}


@pytest.mark.parametrize("form", SOURCES)
def test_each_form_gives_the_same_boxes_of_the_upright_image(form):
    table = read_source(SOURCES[form]()).labelled()
    assert listed(table) == ROWS
    for row, label in enumerate(table.labels):
        assert np.median(row_image(table, row, margin=0), (0, 1)) == pytest.approx(COLOURS[label], abs=6)


def test_a_data_set_may_hold_regions():
    table = read_source(Regions())
    assert (table.boxes, row_image(table, 3).size) == ([RED, BLUE] * 2, (78, 52))


def test_a_yolo_data_set_stands_for_its_training_split():
    for split, name in [("train", "a"), ("val", "b")]:
        Path(f"images/{split}").mkdir()
        Path(f"images/{name}.jpg").rename(f"images/{split}/{name}.jpg")
        write(f"labels/{split}/{name}.txt", f"0 {CENTRES['red']}")
    with pytest.warns(LibfsWarning, match="another split.*labels.val"):
        assert listed(read_source(write("data.yaml", "names: [no]"))) == [("a.jpg", "no", RED)]
    assert listed(read_source("labels/val")) == [("b.jpg", "no", RED)]


def test_a_detector_file_gives_its_confident_animals_and_no_labels():
    tally = libfs.Tally()
    table = read_source(write("found.json", megadetector()), tally=tally)
    assert listed(table) == [(image, "", box) for image, _, box in ROWS]
    assert list(tally.left_out.values()) == [1] * 4
    with pytest.raises(LibfsError, match="detector's boxes.*libfs label"):
        table.labelled()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: csv_file([("a.jpg", "x", (1, 2, "", 4))]), "line 2: xmax is ''"),
        (lambda: csv_file([("a.jpg", "x", (1, 2, "inf", 4))]), "line 2: xmax is 'inf'"),
        (lambda: csv_file([("a.jpg", "x", (1, 2, '"1,250"', 4))]), "line 2: xmax is '1,250'"),
        (lambda: csv_file([("a.jpg", "x", (1, 2, "1.250", 4))]), "line 2: xmax is '1.250'"),
        (lambda: csv_file([("a.jpg", "x", RED), ("a.jpg", "y", RED)]), "two labels"),
        (lambda: csv_file([("a.jpg", "x", (9, 9, 2, 2))]), "no box.*is empty"),
        (lambda: write("c.json", coco() | {"categories": []}), "annotation 1 has the category_id 90"),
        (lambda: write("c.json", json.dumps(coco())[:-9]), "cut short"),
        (lambda: write("c.json", json.dumps(coco()).replace("200", "400")), "drawn on 400 x 100"),
        (lambda: write("m.json", json.dumps(megadetector()).replace("bbox", "box")), "MegaDetector.*no 'bbox'"),
        (lambda: yolo("names: [blue]"), "a.txt, line 1 has the class 1"),
        (lambda: yolo() and write("labels/a.txt", "0 40 30 40 20") and "data.yaml", "not in pixels"),
        (lambda: yolo("nc: 2"), "no `names`"),
        (lambda: Region("a.jpg", (1, 2, 3)), "four numbers"),
        (lambda: Region("a.jpg", (0.1, 0.2, 0.5, 0.5)), "shares"),
    ],
)
def test_bad_input_is_refused_with_the_cause(make, message):
    with pytest.raises(LibfsError, match=message):
        read_source(make()).labelled()


def test_useless_boxes_are_named_and_skipped_and_overhanging_ones_clipped(tiny):
    boxes = [(-9, 50, 30, 300), (5, 5, 5, 50), (200, 0, 240, 40), ("",) * 4]
    messages = []
    table = read_source(csv_file([("a.jpg", "x", box) for box in boxes]), tally=libfs.Tally(messages.append))
    assert table.boxes == [(0, 50, 30, 100), None]
    assert messages == [
        f"Skipped {table.images[0]}, box 5,5,5,50 (boxes.csv, line 3): the box is empty.",
        f"Skipped {table.images[0]}, box 200,0,240,40 (boxes.csv, line 4): "
        "the box lies outside the image of 200 x 100 pixels.",
    ]
    given, extractor = [Region("images/a.jpg", box) for box in boxes[:3]], libfs.FeatureExtractor(tiny[:1])
    assert list(extractor.extract([*given, Region("gone.jpg", RED)], "skip").skipped) == [1, 2, 3]
    with pytest.raises(UnreadableImageError, match="box 5,5,5,50: the box is empty"):
        extractor.transform(given)


def test_a_small_box_has_the_features_of_a_sharp_crop_with_its_margin(tiny):
    noise = np.random.default_rng(0).integers(0, 256, (1100, 1100, 3), np.uint8)
    Image.fromarray(noise).save("large.jpg")
    extractor = libfs.FeatureExtractor(tiny[:1])
    found = extractor.transform([Region("large.jpg", (100, 200, 140, 220)), Region("large.jpg", (0, 0, 20, 20))])
    with Image.open("large.jpg") as image:
        expected = extractor.transform([image.crop((94, 197, 146, 223)), image.crop((0, 0, 23, 23))])
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("cache", [True, False])
def test_an_image_is_decoded_once_however_its_boxes_are_listed(tiny, decodings, monkeypatch, cache):
    monkeypatch.setattr(window, "WINDOW_IMAGES", 3)
    scattered = [Region(f"images/{name}.jpg", (left, 0, 99, 99)) for left in range(0, 50, 10) for name in "ab"]
    extractor = libfs.FeatureExtractor(tiny[:1], cache=cache, precision="float32")
    found = extractor.extract(scattered)
    assert (len(decodings), found.computed, len(set(found.keys))) == (2, 10, 10)
    np.testing.assert_allclose(found.features[7], extractor.transform(scattered[7:8])[0], atol=1e-2)
    assert len(decodings) == (2 if cache else 3)


def test_boxes_of_one_image_stay_together_with_their_groups(tiny):
    picture(5, (200, 100)).save("images/c.jpg")
    sites = [
        ("a.jpg", "x", (*RED, 1)),
        ("a.jpg", "y", (*BLUE, 1)),
        ("b.jpg", "x", (*RED, 2)),
        ("c.jpg", "x", (*RED, 2)),
    ]
    table = read_source(csv_file(sites, "xmin,ymin,xmax,ymax,site"))
    for column, expected in [(None, [0, 0, 2, 3]), ("site", [0, 0, 2, 2])]:
        groups = load_rows(with_groups(table, column), choose_backbones(tiny[:1], []), libfs.Settings()).groups
        assert list(map(groups.index, groups)) == expected


def test_a_later_source_changes_one_box_and_not_its_neighbour():
    table = read_source([csv_file(), csv_file([("a.jpg", "green", RED)], name="later.csv")])
    settled, (change,) = with_latest_labels(table, libfs.Settings())
    assert listed(settled) == [*ROWS[1:], ("a.jpg", "green", RED)]
    assert change.path.endswith("a.jpg, box 20,20,60,40")


def test_predictions_and_feature_files_carry_the_boxes(tiny):
    libfs.extract(csv_file(), "f.h5", library=tiny[:1])
    model = libfs.FewShotClassifier().fit("f.h5")
    libfs.save_records(model.classify(["images/a.jpg", "f.h5"]), "out.csv")
    again, _ = with_latest_labels(read_source("out.csv").trusted(), libfs.Settings())
    assert (again.boxes[0], listed(again)[1:]) == (None, ROWS)
    libfs.sort_into_folders(model.classify(csv_file([*ROWS, ("a.jpg", "red", (21, 21, 59, 39))])), "sorted")
    assert [path.as_posix() for path in sorted(Path("sorted").glob("*/*"))] == [
        f"sorted/{label}/{name}.jpg" for label in ("blue", "red") for name in "ab"
    ]


def test_a_detector_file_is_written_back_with_classifications(tiny):
    model, found = libfs.FewShotClassifier(tiny[:1]).fit(csv_file()), write("found.json", megadetector())
    for _ in range(2):
        assert libfs.save_detections(model.classify(found), found, "out.json") == 4
    written = json.loads(Path("out.json").read_text())
    names = written["classification_categories"]
    answers = [
        [names[number] for number, _ in detection.pop("classifications", ())]
        for image in written["images"]
        for detection in image["detections"] or ()
    ]
    red, blue = ["red", "blue"], ["blue", "red"]
    assert answers == [[], red, blue, red, red, blue, []]
    assert written["images"][1:] == megadetector()["images"][1:]
    write("out.json", Path("out.json").read_text().replace('"red"', '"fox"'))
    for taken in (found, "out.json"):
        with pytest.raises(LibfsError, match="would overwrite"):
            libfs.save_detections(model.classify(found), found, taken)


def test_tiles_cover_each_image_and_equal_their_regions(tiny, decodings, monkeypatch):
    monkeypatch.setattr(tiles, "_TILES_AT_ONCE", 6)
    tally = libfs.Tally()
    table = read_source(["images/b.jpg", "gone.jpg", picture(3, (30, 20))], tally=tally)
    batches = list(tiles.stream_tiles(table, 80, choose_backbones(tiny[:1], []), libfs.Settings()))
    boxes = [rows.table.boxes[position] for rows in batches for position in rows.positions]
    grid = [(left, top, left + 80, top + 80) for top in (0, 20) for left in (0, 80, 120)]
    assert (boxes, tally.skipped, len(decodings)) == ([*grid, (0, 0, 30, 20)], ["gone.jpg"], 2)
    expected = libfs.FeatureExtractor(tiny[:1]).transform([Region("images/b.jpg", box) for box in grid])
    assert np.array_equal(batches[0].features, expected)


def test_the_commands_take_boxes_tiles_and_detector_files(cli, tiny):
    cli("fit", csv_file(), "-o", "m", "--backbone", tiny[0])
    rows = cli("predict", "m", "images/a.jpg", "--tiles", 100).rows
    assert [(row["xmin"], row["xmax"]) for row in rows] == [("0", "100"), ("100", "200")]
    cli("predict", "m", write("found.json", megadetector()), "-o", "out.json")
    assert sorted(json.loads(Path("out.json").read_text())["classification_categories"].values()) == ["blue", "red"]
