"""The table of standard data sets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from libfs.data.datasets import arrays, image_files, imagenet, omniglot
from libfs.data.datasets.class_lists import FC100_TEST, FC100_VAL
from libfs.data.datasets.splits import Reader, chen_splits, held_out_splits, seeded_splits, subset


@dataclass(frozen=True)
class Dataset:
    """The data set's own folder is one in which any of the glob patterns `markers` matches.

    It is also looked for below the given folder, under the data set's name and under `folder_names`.
    """

    layout: str
    markers: tuple[str, ...]
    folder_names: tuple[str, ...]
    read: Reader
    split_readers: Mapping[str, Reader]

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.split_readers)


DATASETS = {
    "aircraft": Dataset(
        "fgvc-aircraft-2013b/data/ with images/, images_box.txt and images_variant_{trainval,test}.txt",
        ("images_variant_*.txt",),
        ("fgvc-aircraft-2013b", "data"),
        image_files.read_aircraft,
        seeded_splits(image_files.read_aircraft, train=70, val=15, test=15),
    ),
    "cifar10": Dataset(
        "cifar-10-batches-py/ with data_batch_1 to data_batch_5, test_batch and batches.meta",
        ("batches.meta",),
        ("cifar-10-batches-py",),
        arrays.read_cifar10,
        {"test": partial(arrays.read_cifar10, parts=["test"])},
    ),
    "cub": Dataset(
        "CUB_200_2011/images/<NNN.Name>/*.jpg",
        ("images/[0-9][0-9][0-9].*",),
        ("CUB_200_2011",),
        image_files.read_images_folder,
        seeded_splits(image_files.read_images_folder, train=140, val=30, test=30)
        | chen_splits(image_files.read_images_folder, total=200),
    ),
    "fc100": Dataset(
        "cifar-100-python/ with train, test and meta",
        ("meta",),
        ("cifar-100-python", "cifar100"),
        arrays.read_cifar100,
        held_out_splits(arrays.read_cifar100, FC100_VAL.__contains__, FC100_TEST.__contains__, counts=(60, 20, 20)),
    ),
    "fungi": Dataset(
        "fungi/ with train.json, val.json and the images/ that they list",
        ("train.json", "val.json"),
        (),
        image_files.read_fungi,
        seeded_splits(image_files.read_fungi, train=994, val=200, test=200),
    ),
    "mini-imagenet": Dataset(
        "mini-imagenet/ with {train,val,test}.csv beside images/ or <wnid>/, or with {train,val,test}/<wnid>/",
        imagenet.MARKERS,
        (),
        imagenet.pooled(imagenet.MINI_SPLITS),
        imagenet.MINI_SPLITS,
    ),
    "mnist": Dataset(
        "MNIST/ with {train,t10k}-images-idx3-ubyte and {train,t10k}-labels-idx1-ubyte, gzipped or not",
        ("*-images-idx3-ubyte*",),
        ("raw",),
        arrays.read_mnist,
        {"test": partial(arrays.read_mnist, parts=["t10k"])},
    ),
    "omniglot": Dataset(
        "omniglot/images_{background,evaluation}/<alphabet>/characterNN/*.png",
        ("images_background", "images_evaluation"),
        ("omniglot-py", "python"),
        omniglot.read_omniglot,
        omniglot.SPLITS,
    ),
    "quickdraw": Dataset(
        "quickdraw/<class>.npy, each with rows of 784 bytes",
        ("*.npy",),
        ("numpy_bitmap",),
        arrays.read_quickdraw,
        seeded_splits(arrays.read_quickdraw, train=241, val=52, test=52),
    ),
    "texture": Dataset(
        "dtd/images/<class>/*.jpg",
        ("images/banded",),
        ("dtd",),
        image_files.read_images_folder,
        seeded_splits(image_files.read_images_folder, train=33, val=7, test=7),
    ),
    "tiered-imagenet": Dataset(
        "tiered-imagenet/ with {train,val,test}/<wnid>/, or with {train,val,test}.json or .csv beside <wnid>/",
        imagenet.MARKERS,
        (),
        imagenet.pooled(imagenet.TIERED_SPLITS),
        imagenet.TIERED_SPLITS,
    ),
    "traffic-sign": Dataset(
        "GTSRB/Final_Training/Images/<NNNNN>/*.ppm",
        ("Final_Training/Images",),
        ("GTSRB",),
        image_files.read_traffic_signs,
        {"test": subset(image_files.read_traffic_signs, count=43)},
    ),
    "vgg-flower": Dataset(
        "flowers-102/ with jpg/image_NNNNN.jpg and imagelabels.mat",
        ("imagelabels.mat",),
        ("flowers-102", "102flowers"),
        image_files.read_flowers,
        seeded_splits(image_files.read_flowers, train=71, val=15, test=16),
    ),
}
