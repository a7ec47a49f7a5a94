"""Images to labels: backbones and a head as one scikit-learn classifier."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from libfs import heads
from libfs.data.inputs import read_source
from libfs.data.labels import with_groups
from libfs.data.statuses import NONE_OF_THESE, with_none_as_label
from libfs.data.table import ImageTable
from libfs.data.tags import read_tags, warn_of_joined_tags
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.module import attach_modules
from libfs.extractors.naming import BackboneNames
from libfs.features.names import ClassNames, read_class_names
from libfs.features.planning import choose_backbones, with_model_ranges
from libfs.features.rows import Rows, stream_rows
from libfs.features.settings import Settings, connected
from libfs.features.tiles import stream_tiles
from libfs.features.transformer import ImageEstimator
from libfs.heads import Ensemble, Head
from libfs.heads.auto.tags import AutoTags
from libfs.heads.one_class import OneClass
from libfs.model import Record
from libfs.model.doubtful import leave_doubtful
from libfs.model.file import FittedParts, read_model, write_model
from libfs.model.fitting import Fitting
from libfs.model.predictions import probabilities_for, records, reported_to, with_nearest
from libfs.model.unknowns import UNKNOWN_LOSS, OneClassRule, Rule, UnknownRule, loss_from

if TYPE_CHECKING:
    from libfs.training.learner import LearnerLike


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
    class_names : list or dict, optional
        Classes to add, with examples or without. A dict gives each a description, such as ``{"a17": "a stop sign"}``.
    use_names : bool, default True
        Lets the meaning of the classes' names count, as far as it fits the labelled images.
    use_views : bool, default True
        Also learns from turned, mirrored and cropped views of some examples, as far as that helps.
    multi_label : bool, default False
        Gives each image any number of tags, in place of one class.
    prune : bool, default True
        Drops a backbone that adds nothing to this task, which makes predictions faster.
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
    class_names: ClassNames | None = None
    use_names: bool = True
    use_views: bool = True
    multi_label: bool = False
    prune: bool = True

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        groups: Any = None,
        *,
        group_by: str | None = None,
        tally: Tally | None = None,
    ) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X
            The images. Of several sources, a later one overrides an earlier one's labels. Leave them out to learn
            from `class_names` alone.
        y : sequence, optional
            One label per image or, with `multi_label`, one list of tags per image or a 0/1 matrix. Leave it out if
            the images bring their labels, as class folders do.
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
        table = self._labelled(() if X is None else X, y, groups, group_by, tally)
        backbones, head = self._unfitted(table)
        is_text = all(isinstance(label, str) for label in table.labels)
        label_type = object if is_text and getattr(y, "dtype", None) == np.dtype(object) else None
        descriptions = read_class_names(self.class_names)
        fitting = Fitting(table, head, backbones, descriptions, self.use_names, self.use_views, self.prune, label_type)
        with connected(self.settings) as settings:
            parts, self.summary_ = fitting.run(settings)
        self.head_, self.backbones_, self.examples_, self.ranges_ = parts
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
            Labels, of the type that they were fitted with. `classify` gives them with paths and confidence. With
            `multi_label` each is a list of tags. A model of one class gives None for an image that is not of it.

        Examples
        --------
        >>> model = libfs.FewShotClassifier().fit("labelled/")
        >>> model.predict(["labelled/red/0.png", Image.open("labelled/blue/0.png")]).tolist()
        ['red', 'blue']
        """
        table = self._without_skipping(X)
        if isinstance(self.head_, AutoTags | OneClass):
            return np.fromiter((record["label"] for record in self.classify(table)), object)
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
            With columns in the order of `classes_`. Tags have a probability each. A model of one class gives the
            share of that class's images that are less typical than this one.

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
        table = (read_tags(X, y) if self.multi_label else read_source(X, y)).labelled()
        truth = [list(label) if self.multi_label else label for label in table.labels]
        if len(self.classes_) == 1 and not self.multi_label:
            truth = [label if label == self.classes_[0] else None for label in truth]
        is_right = [found == label for found, label in zip(self.predict(table).tolist(), truth)]
        return float(np.average(is_right, weights=sample_weight))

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
        if top_k < 1:
            raise LibfsError(f"top_k must be 1 or more, not {top_k}.")
        rule = self._unknown_rule(unknown)
        scored = self._scored(read_source(sources, tally=tally), tiles)
        answers = with_nearest(self.examples_, scored if on_batch is None else reported_to(on_batch, scored))
        classes = self.classes_.tolist()
        found = records(classes, self.examples_, answers, rule=rule, top_k=top_k, all_probabilities=all_probabilities)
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

    def _labelled(self, X: Any, y: Any, groups: Any, group_by: str | None, tally: Tally | None) -> ImageTable:
        table = read_tags(X, y, tally=tally) if self.multi_label else with_none_as_label(read_source(X, y, tally=tally))
        table = with_groups(table, group_by)
        if groups is not None:
            if len(groups) != len(table):
                raise LibfsError(f"got {len(table):,} images but {len(groups):,} groups.")
            names = [f"row {row}" if group is None else f"group {group}" for row, group in enumerate(groups)]
            table = replace(table, groups=names)
        table = table.labelled()
        if not self.multi_label:
            warn_of_joined_tags(table.labels)
        return table

    def _unfitted(self, table: ImageTable) -> tuple[tuple[Backbone, ...], Any]:
        """The backbones and a fresh head."""
        if self.multi_label and (self.head, self.ensemble, self.learner) != ("auto", None, None):
            raise LibfsError(
                "only the auto head learns several labels per image. Leave out head, ensemble and learner."
            )
        if self.learner is None:
            self._make_head(())  # a wrong head must not wait for weights to download
            if not len(table) and not read_class_names(self.class_names):
                raise LibfsError("there is nothing to learn from. Give labelled images, or names with --class.")
            backbones = choose_backbones(None if self.library == "default" else self.library, [table])
            return backbones, self._make_head(backbones)
        if (self.library, self.head, self.ensemble) != ("default", "auto", None):
            raise LibfsError("a learner brings its own backbone and head. Leave out the library, head and ensemble.")
        from libfs.training.learner import load_learner

        learner = load_learner(self.learner)
        learner.check_ways(len(set(table.labels) - {NONE_OF_THESE}))
        return learner.backbones, learner.make_head(**self._named_head_params())

    def _make_head(self, backbones: Sequence[Backbone]) -> Any:
        if self.multi_label:
            head = heads.build(AutoTags, None, self._named_head_params())
        elif isinstance(self.head, str):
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

    def _unknown_rule(self, unknown: bool | float) -> Rule | None:
        """A model of one class always has one."""
        loss = loss_from(unknown)
        if isinstance(self.head_, OneClass):
            return OneClassRule(self.examples_, UNKNOWN_LOSS if loss is None else loss)
        if loss is None:
            return None
        if any(backbone.is_pixels for backbone in self.backbones_):
            raise LibfsError("this learner has no fixed features by which to tell unknown images. Use another model.")
        class_count = 1 if self.multi_label else len(self.classes_)
        return UnknownRule.of(self.examples_, class_count, loss, by_lead=not getattr(self.head_, "transductive", False))


def load(path: str | os.PathLike[str], *, modules: Any = (), **settings: Any) -> FewShotClassifier:
    """Read a model file. It holds no code, so nothing in it is run.

    Parameters
    ----------
    path : path
        A file from `libfs fit` or `FewShotClassifier.save`.
    modules : list of torch.nn.Module, optional
        The networks of your own that the model was fitted with, which no file holds. Their weights are checked.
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
    parts = parts._replace(backbones=attach_modules(parts.backbones, modules))
    member, voting = (parts.head.head, parts.head.voting) if isinstance(parts.head, Ensemble) else (parts.head, None)
    parameters = {key: value for key, value in member.get_params().items() if key not in ("blocks", "random_state")}
    if isinstance(member, OneClass):  # it stands in for `auto`, which a new fit should get with its defaults
        parameters = {}
    name = heads.name_of(member)
    head = "auto" if isinstance(member, AutoTags | OneClass) else name if name in heads.HEADS else clone(member)
    model = FewShotClassifier(parts.backbones, head, voting, parameters, member.random_state, **settings)
    model.multi_label = isinstance(member, AutoTags)
    model.head_, model.backbones_, model.examples_, model.ranges_ = parts
    return model
