"""Images to labels: backbones and a head as one scikit-learn classifier."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from libfs import heads
from libfs.data.inputs import read_source
from libfs.data.labels import with_groups
from libfs.data.table import ImageTable
from libfs.data.tags import warn_of_joined_tags
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.naming import BackboneNames
from libfs.features.planning import choose_backbones, with_latest_labels, with_model_ranges, with_ranges
from libfs.features.rows import Rows, load_rows, stream_rows
from libfs.features.settings import Settings, connected
from libfs.features.tiles import stream_tiles
from libfs.features.transformer import ImageEstimator
from libfs.heads import Ensemble, Head
from libfs.heads.calibration import inseparable_units
from libfs.heads.estimator import check_class_count
from libfs.model import Record
from libfs.model.doubtful import leave_doubtful
from libfs.model.examples import LabelledImages
from libfs.model.file import FittedParts, read_model, write_model
from libfs.model.predictions import UNKNOWN_LOSS, probabilities_for, records, reported_to, with_nearest
from libfs.model.summary import FitSummary

if TYPE_CHECKING:
    from libfs.training.learner import LearnerLike

MAX_CLASSES = 5_000
MAX_LABELLED = 30_000


def _has_probabilities(model: "FewShotClassifier") -> bool:
    head = getattr(model, "head_", model.head)
    return isinstance(head, str) or hasattr(head, "predict_proba")


@dataclass(eq=False, repr=False)
class FewShotClassifier(ClassifierMixin, ImageEstimator):
    """Learns to classify images from a few examples of each class.

    Frozen backbones turn each image into features, which are cached, and a head learns from those. Every method
    takes images in any form that `libfs.read_source` does: folders, label files, feature files, paths, PIL images,
    arrays, tensors, bytes, a DataFrame or a torch ``Dataset``.

    Parameters
    ----------
    library : str or list, default "default"
        A library's name or a list of backbones, as `FeatureExtractor` takes them. With "default", a feature file
        among the sources decides.
    head : str or classifier, default "auto"
        A name from `libfs.heads.HEADS`, or any scikit-learn classifier.
    ensemble : {"hard", "soft"}, optional
        Fits the head once per backbone. By default it is fitted once, on all features.
    head_params : dict, optional
        Parameters to set on the head.
    random_state : int, default 0
        Seeds a head that is given by name.
    learner : path or Learner, optional
        A file from `libfs train`, or what `libfs.train` returns, in place of `library` and `head`.
    cache, device, precision, batch_size, max_pixels, pixel_range, progress, ray
        See `libfs.Settings`.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels.
    summary_ : FitSummary
        Print it to see how good the model is, and which labels look wrong. A loaded model has none.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")  # one subfolder per class
    >>> model.predict("unsorted/").tolist()
    ['blue', 'green', 'red']
    >>> model.save("colours.model")
    >>> libfs.save_records(libfs.load("colours.model").classify("unsorted/"), "out.csv")
    3
    """

    library: BackboneNames = "default"
    head: Any = "auto"
    ensemble: str | None = None
    head_params: dict[str, Any] | None = None
    random_state: int | None = 0
    learner: "LearnerLike | None" = None

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, *, group_by: str | None = None, tally: Tally | None = None
    ) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X
            The images. Of several sources, a later one overrides an earlier one's labels.
        y : sequence, optional
            One label per image. Leave it out if the images bring their labels, as class folders do.
        groups : sequence, optional
            One value per image, such as its camera. A group is held out whole when the model scores itself.
        group_by : str, optional
            The column of a label file or DataFrame that holds the groups.
        tally : Tally, optional
            Skips and counts unreadable images, which otherwise raise `UnreadableImageError`.

        Returns
        -------
        self

        Examples
        --------
        >>> images = ["labelled/red/0.png", "labelled/blue/0.png"]
        >>> libfs.FewShotClassifier().fit(images, ["warm", "cold"]).classes_.tolist()
        ['cold', 'warm']
        """
        table = with_groups(read_source(X, y, tally=tally), group_by)
        if groups is not None:
            if len(groups) != len(table):
                raise LibfsError(f"got {len(table):,} images but {len(groups):,} groups.")
            table = replace(table, groups=list(groups))
        table = table.labelled()
        warn_of_joined_tags(table.labels)
        backbones, head = self._unfitted(table)
        with connected(self.settings) as settings:
            table, changes = with_latest_labels(table, settings)
            rows = load_rows(with_ranges(table, settings), backbones, settings)
        labels = np.array(rows.labels, dtype=object if getattr(y, "dtype", None) == np.dtype(object) else None)
        units = inseparable_units(rows.keys, rows.groups)
        self.head_ = fit_head(head, rows.features, labels, units)
        self.backbones_, self.ranges_ = backbones, rows.table.ranges
        truth = np.searchsorted(self.classes_, labels)
        paths = [os.path.abspath(path) if _is_file(rows, row) else "" for row, path in enumerate(rows.paths)]
        self.examples_ = LabelledImages.of(rows.features, blocks_of(backbones), truth, units, paths, rows.keys)
        self.summary_ = FitSummary.of(self.head_, rows, truth, units, changes)
        return self

    fit_sources = fit

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels."""
        return self.head_.classes_

    def predict(self, X: Any) -> np.ndarray:
        """Give each image its likeliest class.

        Parameters
        ----------
        X
            The images. Those of a folder come in the order of ``libfs.read_source(X).images``.

        Returns
        -------
        ndarray of shape (n,)
            Labels, of the type that they were fitted with. `classify` gives them with paths and confidence.

        Examples
        --------
        >>> model = libfs.FewShotClassifier().fit("labelled/")
        >>> model.predict(["labelled/red/0.png", Image.open("labelled/blue/0.png")]).tolist()
        ['red', 'blue']
        """
        table = self._without_skipping(X)
        if isinstance(self.head_, Head):
            parts = [self.classes_[probabilities.argmax(1)] for _, probabilities in self._scored(table)]
        else:
            parts = [self.head_.predict(rows.features) for rows in self._rows(table)]
        return np.concatenate([self.classes_[:0], *parts])

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each image a probability for every class.

        Parameters
        ----------
        X
            The images.

        Returns
        -------
        ndarray of shape (n, classes)
            With columns in the order of `classes_`.

        Examples
        --------
        >>> libfs.FewShotClassifier().fit("labelled/").predict_proba("unsorted/").shape
        (3, 3)
        """
        parts = [probabilities for _, probabilities in self._scored(self._without_skipping(X))]
        return np.concatenate([np.empty((0, len(self.classes_))), *parts])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give the share of images that are classified rightly. `libfs.evaluate` says more.

        Parameters
        ----------
        X
            The images.
        y : sequence, optional
            One label per image, unless the images bring their labels.
        sample_weight : sequence, optional
            One weight per image.

        Returns
        -------
        float

        Examples
        --------
        >>> libfs.FewShotClassifier().fit("labelled/").score("labelled/")
        1.0
        """
        table = read_source(X, y).labelled()
        return float(accuracy_score(table.labels, self.predict(table).tolist(), sample_weight=sample_weight))

    def classify(
        self,
        sources: Any,
        *,
        unknown: bool | float = False,
        min_confidence: float | None = None,
        top_k: int = 2,
        all_probabilities: bool = False,
        tiles: int | None = None,
        tally: Tally | None = None,
        on_batch: Callable[[Rows, np.ndarray], None] | None = None,
    ) -> Iterator[Record]:
        """Stream the rows of `libfs predict`, in bounded memory.

        Parameters
        ----------
        sources
            The images.
        unknown : bool or float, default False
            Gives an unfamiliar image the label None. A number is the share of known images to lose that way; True
            means 0.05.
        min_confidence : float, optional
            Gives a less confident answer the label None too, for a person to decide. The key `reason` then tells
            "doubtful" from "unknown". `libfs.evaluate` shows what each setting keeps.
        top_k : int, default 2
            How many of the likeliest classes to list.
        all_probabilities : bool, default False
            Adds a key ``p:CLASS`` for each class.
        tiles : int, optional
            Classifies each image as a grid of square boxes, with sides of this many pixels.
        tally : Tally, optional
            Skips and counts unreadable images, which otherwise raise `UnreadableImageError`.
        on_batch : callable, optional
            Is called with each batch of rows and its probabilities, before their records come.

        Returns
        -------
        iterator of dict
            With `path`, `label`, `confidence`, the `runner_up`, the `nearest` labelled image and more.

        Examples
        --------
        >>> model = libfs.FewShotClassifier().fit("labelled/")
        >>> record = next(model.classify("unsorted/"))
        >>> record["path"], record["label"], record["nearest_label"]
        ('unsorted/0.png', 'blue', 'blue')
        """
        check_is_fitted(self)
        loss = None if unknown is False else UNKNOWN_LOSS if unknown is True else unknown
        if loss is not None and any(backbone.is_pixels for backbone in self.backbones_):
            raise LibfsError("this learner has no fixed features by which to tell unknown images. Use another model.")
        scored = self._scored(read_source(sources, tally=tally), tiles)
        answers = with_nearest(self.examples_, scored if on_batch is None else reported_to(on_batch, scored))
        classes = self.classes_.tolist()
        found = records(
            classes, self.examples_, answers, unknown=loss, top_k=top_k, all_probabilities=all_probabilities
        )
        return found if min_confidence is None else leave_doubtful(found, min_confidence)

    def as_transductive(self) -> Self:
        """Give this model with each answer informed by the other images of the same call.

        Returns
        -------
        FewShotClassifier
            A copy that shares the fit.

        Examples
        --------
        >>> libfs.FewShotClassifier().fit("labelled/").as_transductive().predict("unsorted/").tolist()
        ['blue', 'green', 'red']
        """
        check_is_fitted(self)
        model = copy(self)
        if type(self.head_) is heads.Auto:
            model.head, model.head_ = "auto-transductive", heads.AutoTransductive.of(self.head_)
        elif not getattr(self.head_, "transductive", False):
            name = heads.name_of(self.head_) or type(self.head_).__name__.lower()
            raise LibfsError(f"the {name} head is not transductive. Fit `auto`, or one that `libfs heads` marks so.")
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `libfs.load` and `libfs predict` read.

        Parameters
        ----------
        path : path
            The file to write. It may replace an earlier model, and nothing else.

        Examples
        --------
        >>> libfs.FewShotClassifier().fit("labelled/").save("colours.model")
        """
        check_is_fitted(self)
        write_model(path, FittedParts(self.head_, self.backbones_, self.examples_, self.ranges_))

    def export(self, path: str | os.PathLike[str], *, int8: bool = False, unknown: bool | float = True) -> None:
        """Write the model as one ONNX file, which runs without torch. This needs the `onnx` extra.

        The file takes `image`, uint8 [height, width, 3], and gives `probabilities` and `unknown`. Its metadata lists
        the `classes` as JSON.

        Parameters
        ----------
        path : path
            The file to write. It may replace an earlier exported model, and nothing else.
        int8 : bool, default False
            Runs the transformers' large products in 8-bit integers, for a smaller and faster file.
        unknown : bool or float, default True
            As for `classify`. With False the output `unknown` is never true, and the file holds no features of the
            labelled images.

        Examples
        --------
        >>> libfs.FewShotClassifier().fit("labelled/").export("colours.onnx")
        """
        from libfs.model.export import export_model

        check_is_fitted(self)
        export_model(self, path, int8=int8, unknown=unknown)

    def _unfitted(self, table: ImageTable) -> tuple[tuple[Backbone, ...], Any]:
        """The backbones and a fresh head. Whatever can be refused is refused here, before the extraction."""
        ways = _check_training_size(table.labels)
        if self.learner is None:
            self._make_head(())  # a wrong head must not wait for weights to download
            backbones = choose_backbones(None if self.library == "default" else self.library, [table])
            return backbones, self._make_head(backbones)
        if (self.library, self.head, self.ensemble) != ("default", "auto", None):
            raise LibfsError("a learner brings its own backbone and head. Leave out the library, head and ensemble.")
        from libfs.training.learner import load_learner

        learner = load_learner(self.learner)
        learner.check_ways(ways)
        return learner.backbones, learner.make_head(**self._named_head_params())

    def _make_head(self, backbones: Sequence[Backbone]) -> Any:
        if isinstance(self.head, str):
            head = heads.make(self.head, **self._named_head_params())
        else:
            head = clone(self.head).set_params(**self.head_params or {})
        if isinstance(head, Head):
            head.blocks = blocks_of(backbones)
        return head if self.ensemble is None else heads.in_ensemble(head, self.ensemble)

    def _named_head_params(self) -> dict[str, Any]:
        return {"random_state": self.random_state, "calibrate": True, **(self.head_params or {})}

    def _without_skipping(self, images: Any) -> ImageTable:
        """An array of answers must have a row for every image."""
        check_is_fitted(self)
        return replace(read_source(images), tally=None)

    def _rows(self, table: ImageTable, tiles: int | None = None) -> Iterator[Rows]:
        settings = self.settings
        table = with_model_ranges(table, settings, self.ranges_)
        if tiles is None:
            return stream_rows(table, self.backbones_, settings)
        return stream_tiles(table, tiles, self.backbones_, settings)

    def _scored(self, table: ImageTable, tiles: int | None = None) -> Iterator[tuple[Rows, np.ndarray]]:
        if not _has_probabilities(self):
            raise LibfsError(f"{type(self.head_).__name__} gives no probabilities. Use `predict`, or another head.")
        return probabilities_for(self.head_, self._rows(table, tiles))


def load(path: str | os.PathLike[str], **settings: Any) -> FewShotClassifier:
    """Read a model file. It holds no code, so nothing in it is run.

    Parameters
    ----------
    path : path
        A file from `libfs fit` or `FewShotClassifier.save`.
    **settings
        How to run it here: `device`, `cache` and the other keywords of `libfs.Settings`.

    Returns
    -------
    FewShotClassifier

    Examples
    --------
    >>> libfs.FewShotClassifier().fit("labelled/").save("colours.model")
    >>> libfs.load("colours.model", device="cpu").classes_.tolist()
    ['blue', 'green', 'red']
    """
    Settings.from_keywords(settings)
    parts = read_model(path)
    member, voting = (parts.head.head, parts.head.voting) if isinstance(parts.head, Ensemble) else (parts.head, None)
    parameters = {key: value for key, value in member.get_params().items() if key not in ("blocks", "random_state")}
    name = heads.name_of(member)
    head = name if name in heads.HEADS else clone(member)
    model = FewShotClassifier(parts.backbones, head, voting, parameters, member.random_state, **settings)
    model.head_, model.backbones_, model.examples_, model.ranges_ = parts
    return model


def fit_head(head: Any, features: np.ndarray, labels: Any, units: np.ndarray) -> Any:
    return head.fit(features, labels, groups=units) if isinstance(head, Head) else head.fit(features, labels)


def _is_file(rows: Rows, row: int) -> bool:
    image = rows.table.images[rows.positions[row]]
    return isinstance(image, str) or bool(getattr(image, "filename", ""))


def _check_training_size(labels: Sequence[Any]) -> int:
    """Refuse what is too small or too large to fit. Returns the number of classes."""
    classes = set(labels)
    check_class_count(classes)
    if len({isinstance(label, str) for label in classes}) > 1:
        raise LibfsError("some labels are text and others numbers, as happens where a source is a file. Use text.")
    if len(classes) > MAX_CLASSES:
        raise LibfsError(f"{len(classes):,} classes is over the limit of {MAX_CLASSES:,}. Is each image its own class?")
    if len(labels) > MAX_LABELLED:
        raise LibfsError(f"{len(labels):,} labelled images is over the limit of {MAX_LABELLED:,}. Fit on a sample.")
    return len(classes)
