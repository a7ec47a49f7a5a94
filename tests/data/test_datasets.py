import gzip
import hashlib
import json
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision.datasets import CIFAR10, CIFAR100

from libfs.data.datasets import DATASETS
from libfs.data.datasets.class_lists import MINI_IMAGENET
from libfs.data.inputs import read_source
from libfs.errors import LibfsError

SPLITS = ("train", "val", "test")
TEXTURES = """banded blotchy braided bubbly bumpy chequered cobwebbed cracked crosshatched crystalline dotted fibrous
flecked freckled frilly gauzy grid grooved honeycombed interlaced knitted lacelike lined marbled matted meshed paisley
perforated pitted pleated polka-dotted porous potholed scaly smeared spiralled sprinkled stained stratified striped
studded swirly veined waffled woven wrinkled zigzagged"""
BACKGROUND = """Alphabet_of_the_Magi:20 Anglo-Saxon_Futhorc:29 Arcadian:26 Armenian:41 Asomtavruli_(Georgian):40
Balinese:24 Bengali:46 Blackfoot_(Canadian_Aboriginal_Syllabics):14 Braille:26 Burmese_(Myanmar):34 Cyrillic:33
Early_Aramaic:22 Futurama:26 Grantha:43 Greek:24 Gujarati:48 Hebrew:22 Inuktitut_(Canadian_Aboriginal_Syllabics):16
Japanese_(hiragana):52 Japanese_(katakana):47 Korean:40 Latin:26 Malay_(Jawi_-_Arabic):40 Mkhedruli_(Georgian):41
N_Ko:33 Ojibwe_(Canadian_Aboriginal_Syllabics):14 Sanskrit:42 Syriac_(Estrangelo):23 Tagalog:17 Tifinagh:55"""
EVALUATION = """Angelic:20 Atemayar_Qelisayer:26 Atlantean:26 Aurek-Besh:26 Avesta:26 Ge_ez:26 Glagolitic:45 Gurmukhi:45
Kannada:41 Keble:26 Malayalam:47 Manipuri:40 Mongolian:30 Old_Church_Slavonic_(Cyrillic):45 Oriya:46 Sylheti:28
Syriac_(Serto):23 Tengwar:25 Tibetan:42 ULOG:26"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content=b""):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def classes_of(source):
    return sorted(set(read_source(source).labels))


def pairs_of(source):
    opened = read_source(source)
    return [(Path(opened.path_of(i)).as_posix(), label) for i, label in enumerate(opened.labels)]


def sizes_of(name, folder, prefix=""):
    """The class counts of splits that must share out all the classes."""
    splits = [classes_of(f"{name}/{prefix}{split}:{folder}") for split in SPLITS]
    assert sorted(label for split in splits for label in split) == classes_of(f"{name}:{folder}")
    return [len(split) for split in splits]


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def write_cub(count=200, folder="CUB_200_2011"):
    for number in range(1, count + 1):
        write(f"{folder}/images/{number:03d}.Bird/a.jpg")


def write_alphabets(half, alphabets):
    for alphabet, count in (entry.split(":") for entry in alphabets.split()):
        for number in range(1, int(count) + 1):
            write(f"omniglot-py/images_{half}/{alphabet}/character{number:02d}/a.png")


def write_cifar(monkeypatch, reader, names):
    """One image per class in every batch, with torchvision's checksums replaced to match."""
    pixels = noise(len(names), 3072)

    def dump(name, content):
        data = pickle.dumps(content)
        write(f"{reader.base_folder}/{name}", data)
        return hashlib.md5(data).hexdigest()

    batch = {"data": pixels, "labels" if reader is CIFAR10 else "fine_labels": list(range(len(names)))}
    for files in ("train_list", "test_list"):
        monkeypatch.setattr(reader, files, [[name, dump(name, batch)] for name, _ in getattr(reader, files)])
    monkeypatch.setitem(reader.meta, "md5", dump(reader.meta["filename"], {reader.meta["key"]: names}))
    return pixels


def test_texture_has_the_published_test_classes():
    for name in TEXTURES.split():
        write(f"dtd/images/{name}/{name}_0001.jpg")
    write("dtd/images/waffled/.directory")
    expected = ["banded", "bumpy", "crosshatched", "knitted", "sprinkled", "stratified", "woven"]
    assert classes_of("texture/test:dtd") == expected
    assert sizes_of("texture", ".") == [33, 7, 7]


def test_fungi_pools_both_files_and_has_the_published_test_ids():
    for part in ("train", "val"):
        index = {
            "images": [{"id": 5000 - i, "file_name": f"images/{i}/{part}.JPG"} for i in range(1394)],
            "annotations": [{"image_id": 5000 - i, "category_id": i} for i in reversed(range(1394))],
            "categories": [{"id": i, "name": "Same name"} for i in range(1394)],
        }
        write(f"fungi/{part}.json", json.dumps(index))
    with pytest.raises(LibfsError, match="none of the 2,788 listed images"):
        read_source("fungi:fungi")
    write("fungi/images/8/train.JPG")
    assert classes_of("fungi/test:fungi")[:3] == ["0008.Same name", "0009.Same name", "0019.Same name"]
    assert [path for path, _ in pairs_of("fungi/test:.")[:2]] == ["fungi/images/8/train.JPG", "fungi/images/8/val.JPG"]
    assert sizes_of("fungi", "fungi") == [994, 200, 200]


def test_cub_has_both_families_of_splits():
    write_cub()
    assert sizes_of("cub", "CUB_200_2011") == [140, 30, 30]
    assert sizes_of("cub", ".", "chen-") == [100, 50, 50]
    assert classes_of("cub/chen-val:.")[:2] == ["002.Bird", "006.Bird"]
    assert classes_of("cub/chen-test:.")[:2] == ["004.Bird", "008.Bird"]


@pytest.mark.parametrize("split", ["test", "chen-test"])
@pytest.mark.parametrize("count", [199, 201])
def test_a_split_by_position_needs_exactly_the_published_classes(split, count):
    write_cub(count)
    assert len(classes_of("cub:.")) == count
    with pytest.raises(LibfsError, match=f"exactly 200 classes, and this copy's {count}"):
        read_source(f"cub/{split}:.")


def test_aircraft_is_cropped_and_keeps_awkward_variant_names():
    data = Path("fgvc-aircraft-2013b/data")
    variants = ["F/A-18", "Cessna 172", *(f"Model {i}" for i in range(98))]
    lines = [f"{i:07d} {variant}\r\n" for i, variant in enumerate(variants)]
    write(data / "images_variant_trainval.txt", "".join(lines[:60]).encode("utf-8-sig"))
    write(data / "images_variant_test.txt", "".join(lines[60:]) + "\n")
    write(data / "images_box.txt", "".join(f"{i:07d} 2 3 12 9\n" for i in range(100)))
    Image.fromarray(noise(30, 20, 3)).save(path := write(data / "images/0000000.jpg"))
    source = read_source("aircraft:.")
    assert source.labels == variants
    assert source.path_of(0) == f"{path}#box"
    np.testing.assert_array_equal(source.images[0].load(), np.asarray(Image.open(path))[3:9, 2:12])
    assert sizes_of("aircraft", data.parent) == [70, 15, 15]


def test_flowers_are_labelled_in_file_order():
    write("flowers-102/jpg/image_00001.jpg")
    savemat("flowers-102/imagelabels.mat", {"labels": np.arange(102, 0, -1, dtype=np.uint8)})
    assert pairs_of("vgg-flower:.")[3] == ("flowers-102/jpg/image_00004.jpg", "099")
    assert sizes_of("vgg-flower", "flowers-102") == [71, 15, 16]


def test_traffic_signs_all_test():
    for number in range(43):
        write(f"GTSRB/Final_Training/Images/{number:05d}/00000_00000.ppm")
        write(f"GTSRB/Final_Training/Images/{number:05d}/GT-{number:05d}.csv")
    assert read_source("traffic-sign/test:.").labels == [f"{number:05d}" for number in range(43)]


def test_omniglot_splits_have_the_published_sizes():
    write_alphabets("background", BACKGROUND)
    assert len(classes_of("omniglot/background:.")) == 964
    with pytest.raises(LibfsError, match="has 1028 classes, but this copy gives 792"):
        read_source("omniglot/vinyals-train:.")
    write_alphabets("evaluation", EVALUATION)
    assert sizes_of("omniglot", ".") == [883, 81, 659]
    assert sizes_of("omniglot", "omniglot-py", "vinyals-") == [1028, 172, 423]
    assert classes_of("omniglot/vinyals-test:.")[0] == "Gurmukhi/character42"


def test_quickdraw_takes_the_first_rows_of_each_class():
    Path("quickdraw").mkdir()
    np.save("quickdraw/ant.npy", rows := noise(601, 784))
    for number in range(344):
        np.save(f"quickdraw/thing {number}.npy", rows[:1])
    source = read_source("quickdraw:.")
    assert source.labels.count("ant") == 600
    assert Path(source.path_of(599)).name == "ant.npy#599"
    np.testing.assert_array_equal(source.images[599].load(), rows[599].reshape(28, 28))
    assert sizes_of("quickdraw", "quickdraw") == [241, 52, 52]


@pytest.mark.parametrize("rows", [np.zeros((2, 784)), noise(2, 100), noise(0, 784), np.array([{}])])
def test_quickdraw_refuses_other_arrays(rows):
    np.save("ant.npy", rows)
    with pytest.raises(LibfsError, match=r"ant\.npy .* rows of 784 bytes"):
        read_source("quickdraw:.")


def test_cifar10_is_read_from_a_folder_of_any_name(monkeypatch):
    pixels = write_cifar(monkeypatch, CIFAR10, ["cat", "dog"])
    assert read_source("cifar10:.").labels == ["cat"] * 6 + ["dog"] * 6
    Path("cifar-10-batches-py").rename("mine")
    assert pairs_of("cifar10/test:mine") == [("mine/test#0", "cat"), ("mine/test#1", "dog")]
    dog = read_source("cifar10/test:mine").images[1].load()
    np.testing.assert_array_equal(dog, pixels[1].reshape(3, 32, 32).transpose(1, 2, 0))


@pytest.mark.parametrize("file", ["data_batch_3", "test_batch", "batches.meta"])
def test_a_changed_cifar_file_is_never_unpickled(monkeypatch, file):
    write_cifar(monkeypatch, CIFAR10, ["cat", "dog"])
    write(f"cifar-10-batches-py/{file}", pickle.dumps("changed"))
    opened, load = [], pickle.load
    monkeypatch.setattr(pickle, "load", lambda f, **options: opened.append(Path(f.name).name) or load(f, **options))
    with pytest.raises(LibfsError, match="differs from the published"):
        read_source("cifar10:.")
    assert file not in opened


def test_fc100_splits_by_superclass(monkeypatch):
    val = """bear leopard lion tiger wolf camel cattle chimpanzee elephant kangaroo crab lobster snail spider worm
    hamster mouse rabbit shrew squirrel"""
    test = """beaver dolphin otter seal whale bee beetle butterfly caterpillar cockroach fox porcupine possum raccoon
    skunk baby boy girl man woman"""
    write_cifar(monkeypatch, CIFAR100, [*val.split(), *test.split(), *(f"other{i}" for i in range(60))])
    assert sizes_of("fc100", ".") == [60, 20, 20]
    assert sorted(read_source("fc100/test:cifar-100-python").labels) == sorted(2 * test.split())


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_is_read_packed_or_not(suffix, pack):
    pixels = noise(2, 28, 28)
    for part, digits in {"train": [1, 2], "t10k": [7, 2]}.items():
        images = struct.pack(">4i", 2051, 2, 28, 28) + pixels.tobytes()
        write(f"MNIST/raw/{part}-images-idx3-ubyte{suffix}", pack(images))
        write(f"MNIST/raw/{part}-labels-idx1-ubyte{suffix}", pack(struct.pack(">2i", 2049, 2) + bytes(digits)))
    assert read_source("mnist:.").labels == ["1", "2", "2", "7"]
    source = read_source("mnist/test:MNIST")
    assert source.labels == ["7", "2"]
    np.testing.assert_array_equal(source.images[1].load(), pixels[1])


def test_mini_imagenet_in_split_folders_must_have_the_published_classes():
    for split, wnids in MINI_IMAGENET.items():
        for wnid in wnids:
            write(f"miniImageNet/{split}/{wnid}/a.jpg")
    assert sizes_of("mini-imagenet", ".") == [64, 16, 20]
    Path("miniImageNet/test/n01930112").rename("miniImageNet/test/n00000000")
    with pytest.raises(LibfsError, match="1 missing and 1 extra, such as n01930112"):
        read_source("mini-imagenet/test:.")


@pytest.mark.parametrize(
    ("header", "row", "files"),
    [
        ("filename,label", "{0}00000002.jpg,{0}", ["images/{0}00000002.jpg"]),
        ("filename,label", "{0}00000002.jpg,{0}", ["{0}/{0}_30.JPEG", "{0}/{0}_4.JPEG", "{0}/{0}_100.JPEG"]),
        ("class_name,image_name", "{0},{0}_7.JPEG", ["images/{0}/{0}_7.JPEG", "images/{0}/{0}_1.JPEG"]),
    ],
)
def test_mini_imagenet_lists_pick_their_images(header, row, files):
    wnids = sorted(MINI_IMAGENET["test"])
    write("test.csv", "\n".join([header, *map(row.format, wnids)]))
    for file in files:
        for wnid in wnids:
            write(file.format(wnid))
    assert pairs_of("mini-imagenet/test:.") == [(files[0].format(wnid), wnid) for wnid in wnids]


def test_a_position_beyond_the_class_is_refused():
    write("test.csv", "filename,label\nn0193011200000002.jpg,n01930112")
    write("n01930112/n01930112_5.JPEG")
    with pytest.raises(LibfsError, match="asks for image 2 of n01930112, which has 1"):
        read_source("mini-imagenet/test:.")


def test_tiered_imagenet_takes_its_splits_from_the_copy():
    wnids = [f"n{number:08d}" for number in range(97)]
    for wnid in wnids:
        write(f"folders/val/{wnid}/a.JPEG")
        write(f"lists/train/{wnid}/a.JPEG")
    write("lists/val.json", json.dumps({"class_names": wnids, "class_roots": [f"./elsewhere/{w}" for w in wnids]}))
    assert classes_of("tiered-imagenet/val:folders") == classes_of("tiered-imagenet/val:lists") == wnids
    with pytest.raises(LibfsError, match="has 351 classes, but this copy gives 97"):
        read_source("tiered-imagenet/train:lists")
    with pytest.raises(LibfsError, match=r"no test\.csv, test\.json or test/"):
        read_source("tiered-imagenet/test:lists")


def test_an_existing_path_wins_and_home_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_cub(2, "birds")
    assert read_source("cub:~/birds").labels == read_source("cub:birds").labels != []
    write("cub:birds/wren/a.jpg")
    assert read_source("cub:birds").labels == ["wren"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("C:/data", "does not exist. Give a folder"),
        ("C:\\data", "does not exist. Give a folder"),
        ("cubs:.", "does not exist, and names an unknown data set 'cubs'. Did you mean 'cub'"),
        ("cub/tset:.", "unknown cub split 'tset'.*chen-test"),
        ("cub:nowhere", "'nowhere' is not a folder.*Expected CUB_200_2011"),
        ("cub:", "is not a folder"),
    ],
)
def test_mistakes_say_what_was_expected(source, message):
    with pytest.raises(LibfsError, match=message):
        read_source(source)


@pytest.mark.parametrize("name", DATASETS)
def test_a_wrong_or_damaged_folder_gives_the_layout(name):
    write("photos/wren/a.jpg")
    for file in ["images_variant_test.txt", "batches.meta", "meta", "train.json", "a.npy", "imagelabels.mat"]:
        write(f"damaged/{file}", "?")
    write("damaged/train-images-idx3-ubyte.gz", "?")
    for folder in ("photos", "damaged"):
        with pytest.raises(LibfsError) as error:
            read_source(f"{name}:{folder}")
        assert DATASETS[name].layout in str(error.value)


@pytest.mark.parametrize("name", DATASETS)
def test_the_manual_gives_every_layout_and_split(name):
    manual = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text(encoding="utf-8")
    (row,) = (line for line in manual.splitlines() if line.startswith(f"| `{name}` |"))
    assert DATASETS[name].layout in row.replace("`", "")
    assert all(f"`{split}`" in row for split in DATASETS[name].splits)


def test_reading_sources_does_not_import_torchvision():
    code = "import sys, libfs.data.inputs; sys.exit('torchvision' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_the_command_line_extracts_rows_of_arrays(cli, tiny):
    np.save("ant.npy", noise(3, 784))
    np.save("bee.npy", 255 - noise(2, 784))
    cli("extract", "quickdraw:.", "--backbone", tiny[0], "-o", "drawings.h5")
    assert read_source("drawings.h5").labels == ["ant"] * 3 + ["bee"] * 2
