"""Images to labels: backbones and a head as one scikit-learn classifier."""

import os
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from libfs import heads
from libfs.errors import LibfsError
from libfs.extraction import extract
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.naming import BackboneNames, describe
from libfs.extractors.weights import pin
from libfs.feature_extractor import FeatureExtractor, ImageEstimator
from libfs.features import widen
from libfs.heads import Ensemble, Head
from libfs.heads.estimator import check_class_count
from libfs.images import as_images
from libfs.model_file import read_model, write_model
from libfs.training.learner import Learner, LearnerLike, load_learner


@dataclass(eq=False, repr=False)
class FewShotClassifier(ClassifierMixin, ImageEstimator):
    """Learns classes from a few paths or PIL images each.

    library      A library's name or a list of backbones, as `FeatureExtractor` takes them.
    head         A name from `libfs.heads.HEADS`, or any scikit-learn classifier.
    ensemble     "hard" or "soft" fits the head once per backbone. None fits it once, on all features.
    head_params  Parameters to set on the head.
    random_state Seeds a head that is given by name.
    learner      A file from `libfs train`, or what `libfs.train` returns, in place of `library` and `head`.

    `ImageEstimator` describes the other parameters.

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

    def fit(self, X: Any, y: Any) -> Self:
        images = as_images(X)
        if len(images) != len(y):
            raise LibfsError(f"got {len(images)} images but {len(y)} labels.")
        classes = set(np.ravel(y).tolist())
        check_class_count(classes)
        backbones = describe(self.library) if self.learner is None else self.learner_for(len(classes)).backbones
        self.make_head(backbones)  # refuses a wrong head or parameter before the extraction
        backbones = tuple(map(pin, backbones))
        return self.fit_features(self._features(images, backbones), y, backbones)

    def fit_features(self, features: np.ndarray, labels: Any, backbones: Sequence[Backbone]) -> Self:
        """Fit to features that these backbones have given already."""
        self.head_ = self.make_head(backbones).fit(features, labels)
        self.backbones_ = tuple(backbones)
        return self

    def learner_for(self, ways: int) -> Learner:
        """The learner, once it is clear that it suits the other parameters and this many classes."""
        if self.learner is None or (self.library, self.head, self.ensemble) != ("default", "auto", None):
            raise LibfsError("a learner brings its own backbone and head. Leave out the library, head and ensemble.")
        learner = load_learner(self.learner)
        learner.check_ways(ways)
        return learner

    def make_head(self, backbones: Sequence[Backbone]) -> Any:
        parameters = self.head_params or {}
        if self.learner is not None:
            return load_learner(self.learner).make_head(**{"random_state": self.random_state, **parameters})
        if isinstance(self.head, str):
            parameters = {"random_state": self.random_state, **parameters}
            head = heads.make(self.head, **parameters)
        else:
            head = clone(self.head).set_params(**parameters)
        if isinstance(head, Head):
            head.blocks = blocks_of(backbones)
        return head if self.ensemble is None else heads.in_ensemble(head, self.ensemble)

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

    def as_transductive(self) -> Self:
        """This model, with each answer informed by the other images of the same call."""
        check_is_fitted(self)
        if not getattr(self.head_, "transductive", False):
            name = heads.name_of(self.head_) or type(self.head_).__name__.lower()
            raise LibfsError(f"the {name} head is not transductive. Fit a head that `libfs heads` marks as such.")
        return copy(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `libfs.load` and `libfs predict` read."""
        check_is_fitted(self)
        write_model(path, self.head_, self.backbones_)

    def _features(self, images: Any, backbones: Sequence[Backbone]) -> np.ndarray:
        return FeatureExtractor(backbones, **vars(self.settings)).transform(images)

    def _apply(self, method: str, X: Any) -> list[np.ndarray]:
        check_is_fitted(self)
        images, answer = as_images(X), getattr(self.head_, method)
        if images and getattr(self.head_, "transductive", False):
            return [answer(self._features(images, self.backbones_))]
        return [answer(widen(part.features)) for part in extract(images, self.backbones_, self.settings)]


def load(path: str | os.PathLike[str], **settings: Any) -> FewShotClassifier:
    """Read a model file. `settings` say how to run it here, such as `device` and `cache`."""
    head, backbones = read_model(path)
    member, voting = (head.head, head.voting) if isinstance(head, Ensemble) else (head, None)
    parameters = {key: value for key, value in member.get_params().items() if key not in ("blocks", "random_state")}
    model = FewShotClassifier(backbones, heads.name_of(member), voting, parameters, member.random_state, **settings)
    model.head_, model.backbones_ = head, backbones
    return model
