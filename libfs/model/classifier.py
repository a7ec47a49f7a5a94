"""Images to labels: backbones and a head as one scikit-learn classifier."""

import os
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from libfs import heads
from libfs.cache.feature_file import Rows
from libfs.cache.shards import key_array
from libfs.data.images import as_images, name_of
from libfs.data.inputs import Source, read_sources
from libfs.data.labels import Change, check_training_size, groups_of, latest_labels, read_groups, without_unfilled
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.naming import BackboneNames
from libfs.features.passes import extract
from libfs.features.rows import choose_backbones, load_labelled, stream_rows, widen
from libfs.features.transformer import FeatureExtractor, ImageEstimator
from libfs.heads import Ensemble, Head
from libfs.heads.calibration import inseparable_units
from libfs.model import Record
from libfs.model.examples import LabelledImages
from libfs.model.file import read_model, write_model
from libfs.model.predictions import UNKNOWN_LOSS, records
from libfs.model.summary import FitSummary
from libfs.training.learner import LearnerLike, load_learner


@dataclass(eq=False, repr=False)
class FewShotClassifier(ClassifierMixin, ImageEstimator):
    """Learns classes from a few paths or PIL images each.

    library      A library's name or a list of backbones, as `FeatureExtractor` takes them.
    head         A name from `libfs.heads.HEADS`, or any scikit-learn classifier.
    ensemble     "hard" or "soft" fits the head once per backbone. None fits it once, on all features.
    head_params  Parameters to set on the head.
    random_state Seeds a head that is given by name.
    learner      A file from `libfs train`, or what `libfs.train` returns, in place of `library` and `head`.

    `libfs.features.passes.Settings` describes the other parameters. After `fit`, `summary_` says how good the model is.

    >>> model = FewShotClassifier().fit(["fox1.jpg", "fox2.jpg", "deer1.jpg"], ["fox", "fox", "deer"])
    >>> model.predict(["new.jpg"])
    array(['fox'], dtype='<U4')
    """

    library: BackboneNames = "default"
    head: Any = "auto"
    ensemble: str | None = None
    head_params: dict[str, Any] | None = None
    random_state: int | None = 0
    learner: LearnerLike | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Images that share one of `groups`, such as a camera, stay together in cross-validation."""
        images = as_images(X)
        for name, values in (("labels", y), ("groups", groups)):
            if values is not None and len(values) != len(images):
                raise LibfsError(f"got {len(images)} images but {len(values)} {name}.")
        labels = np.ravel(np.asarray(y, dtype=object)).tolist()
        if blank := [i for i, label in enumerate(labels) if label is None or label != label or label == ""]:
            raise LibfsError(f"{name_of(images[blank[0]], blank[0])} has no label. Leave such images out.")
        backbones, head = self._unfitted(labels, [])
        found = FeatureExtractor(backbones, **vars(self.settings)).extract(images)
        paths = [name if os.path.isfile(name := name_of(image, i)) else "" for i, image in enumerate(images)]
        return self._fit_rows(Rows(paths, y, found.keys, found.features), backbones, head, groups, [])

    def fit_sources(self, sources: Any, *, group_by: str | None = None, tally: Tally | None = None) -> Self:
        """Fit to folders, CSV files and feature files. A later source overrides an earlier one's labels.

        `group_by` names a CSV column of groups. With the default library, a feature file decides the backbones.
        """
        opened = without_unfilled(read_sources(sources))
        known_groups = read_groups(opened, group_by)
        backbones, head = self._unfitted([label for source in opened for label in source.labelled().labels], opened)
        rows, changes = latest_labels([load_labelled([source], backbones, self.settings, tally) for source in opened])
        return self._fit_rows(rows, backbones, head, groups_of(rows.paths, known_groups), changes)

    def _unfitted(self, labels: Sequence[Any], sources: Sequence[Source]) -> tuple[tuple[Backbone, ...], Any]:
        """The backbones and a fresh head. Whatever can be refused is refused here, before the extraction."""
        ways = check_training_size(labels)
        if self.learner is None:
            self._make_head(())  # a wrong head must not wait for weights to download
            backbones = choose_backbones(None if self.library == "default" else self.library, sources)
            return backbones, self._make_head(backbones)
        if (self.library, self.head, self.ensemble) != ("default", "auto", None):
            raise LibfsError("a learner brings its own backbone and head. Leave out the library, head and ensemble.")
        learner = load_learner(self.learner)
        learner.check_ways(ways)
        return learner.backbones, learner.make_head(**self._named_head_params())

    def _fit_rows(
        self, rows: Rows, backbones: Sequence[Backbone], head: Any, groups: Any, changes: Sequence[Change]
    ) -> Self:
        units = inseparable_units(key_array(rows.keys), groups)
        self.head_ = fit_head(head, rows.features, rows.labels, units)
        self.backbones_ = tuple(backbones)
        labels = np.searchsorted(self.classes_, np.ravel(rows.labels))
        paths = [path and os.path.abspath(path) for path in rows.paths]
        self.examples_ = LabelledImages.of(rows.features, blocks_of(backbones), labels, units, paths, rows.keys)
        self.summary_ = FitSummary.of(self.head_, rows, labels, units, changes)
        return self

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

    @property
    def classes_(self) -> np.ndarray:
        return self.head_.classes_

    def predict(self, X: Any) -> np.ndarray:
        parts = self._apply("predict", X)
        return np.concatenate([self.classes_[:0], *parts])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities [n, classes], with columns in the order of `classes_`."""
        parts = self._apply("predict_proba", X)
        return np.concatenate([np.empty((0, len(self.classes_))), *parts])

    def classify(
        self,
        sources: Any,
        *,
        unknown: bool | float = False,
        top_k: int = 2,
        all_probabilities: bool = False,
        tally: Tally | None = None,
    ) -> Iterator[Record]:
        """Stream the rows of `libfs predict`, as dicts, for folders, CSV files, feature files or image files.

        With `unknown`, an unfamiliar image has the label None. A number is the share of known images to lose that way.
        """
        check_is_fitted(self)
        loss = None if unknown is False else UNKNOWN_LOSS if unknown is True else unknown
        if loss is not None and any(backbone.is_pixels for backbone in self.backbones_):
            raise LibfsError("this learner has no fixed features by which to tell unknown images. Use another model.")
        batches = stream_rows(read_sources(sources), self.backbones_, self.settings, tally)
        return records(
            self.head_, self.examples_, batches, unknown=loss, top_k=top_k, all_probabilities=all_probabilities
        )

    def as_transductive(self) -> Self:
        """This model, with each answer informed by the other images of the same call."""
        check_is_fitted(self)
        model = copy(self)
        if type(self.head_) is heads.Auto:
            model.head, model.head_ = "auto-transductive", heads.AutoTransductive.of(self.head_)
        elif not getattr(self.head_, "transductive", False):
            name = heads.name_of(self.head_) or type(self.head_).__name__.lower()
            raise LibfsError(f"the {name} head is not transductive. Fit `auto`, or one that `libfs heads` marks so.")
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `libfs.load` and `libfs predict` read."""
        check_is_fitted(self)
        write_model(path, self.head_, self.backbones_, self.examples_)

    def _apply(self, method: str, X: Any) -> list[np.ndarray]:
        check_is_fitted(self)
        images, answer = as_images(X), getattr(self.head_, method)
        if images and getattr(self.head_, "transductive", False):
            return [answer(FeatureExtractor(self.backbones_, **vars(self.settings)).transform(images))]
        return [answer(widen(part.features)) for part in extract(images, self.backbones_, self.settings)]


def fit_head(head: Any, features: np.ndarray, labels: Any, units: np.ndarray) -> Any:
    return head.fit(features, labels, **({"groups": units} if isinstance(head, Head) else {}))


def load(path: str | os.PathLike[str], **settings: Any) -> FewShotClassifier:
    """Read a model file. `settings` say how to run it here, such as `device` and `cache`."""
    head, backbones, examples = read_model(path)
    member, voting = (head.head, head.voting) if isinstance(head, Ensemble) else (head, None)
    parameters = {key: value for key, value in member.get_params().items() if key not in ("blocks", "random_state")}
    model = FewShotClassifier(backbones, heads.name_of(member), voting, parameters, member.random_state, **settings)
    model.head_, model.backbones_, model.examples_ = head, backbones, examples
    return model
