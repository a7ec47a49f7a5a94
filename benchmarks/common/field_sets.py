"""The image sets that accuracy is measured on: folders of class folders, side by side in one folder."""

import hashlib
from pathlib import Path

import libfs

FIELD_SETS = ("trashnet", "neu-steel", "seedlings", "rsscn7", "elpv", "plankton", "flowers17", "grocery")
MANY_WAY_SETS = ("omniglot", "cifar100")
IMAGES_PER_CLASS = 20
_CLASSES_TAKEN = {"plankton": 12, "grocery": 12, "omniglot": 20, "cifar100": 20}


def sample_of(folder, name, per_class=IMAGES_PER_CLASS):
    """Paths and labels, class by class. Classes are evenly spaced, and images come in the order of their digests."""
    table = libfs.read_source(Path(folder) / name)
    classes = sorted(set(table.labels))
    count = _CLASSES_TAKEN.get(name, len(classes))
    paths, labels = [], []
    for label in classes[:: len(classes) // count][:count]:
        members = [path for path, its_label in zip(table.images, table.labels) if its_label == label]
        by_digest = {hashlib.sha256(Path(path).read_bytes()).digest(): path for path in members}
        chosen = [by_digest[digest] for digest in sorted(by_digest)[:per_class]]
        paths += chosen
        labels += [label] * len(chosen)
    return paths, labels


def features_of(folder, name, library="default", **settings):
    """Features [n, d], labels and blocks of a set's sample. Give `cache=` to keep them between runs."""
    paths, labels = sample_of(folder, name)
    extractor = libfs.FeatureExtractor(library, **settings)
    return extractor.transform(paths), labels, extractor.blocks
