"""`auto` for any number of tags per image: the same regression, with a probability for each tag on its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_consistent_length, validate_data
from torch import Tensor

from libfs.errors import LibfsError
from libfs.heads import calibration
from libfs.heads.auto.coding import Coding, TagCoding
from libfs.heads.auto.head import Auto
from libfs.heads.auto.regression import HeldOut

# An image has a tag where that is likelier than not.
TAG_THRESHOLD = 0.5


@dataclass(eq=False, repr=False, kw_only=True)
class AutoTags(Auto):
    """`fit` takes a 0/1 matrix [n, tags], and `predict` gives one. `names` are by the number of a tag's column."""

    coding = TagCoding
    stored_name = "auto-tags"

    def read_examples(
        self, X: Any, y: Any, groups: Any, more_classes: Sequence[Any] = ()
    ) -> tuple[np.ndarray, np.ndarray, Tensor]:
        self.check_parameters()
        least = 0 if more_classes else 1
        X = validate_data(self, X, dtype=[np.float64, np.float32], ensure_all_finite=False, ensure_min_samples=least)
        matrix = np.asarray(y)
        if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
            raise LibfsError("tags must be a matrix of 0 and 1, with a column for each tag.")
        check_consistent_length(X, matrix, groups)
        return X, np.arange(matrix.shape[1]), torch.from_numpy(matrix.astype(X.dtype))

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_proba(X) >= TAG_THRESHOLD

    def to_probabilities(self, logits: Tensor) -> Tensor:
        return (self.sharpness_ * logits).sigmoid()

    def _calibrate(self, held_out: HeldOut, targets: Tensor, units: np.ndarray | None) -> None:
        if not self._has_spare_examples(TagCoding(targets, units)):
            return
        logits = held_out.logits.double()
        self.sharpness_, shifts = calibration.fit_tag_calibration(logits, targets.double(), self.sharpness_spread)
        self.state_.weights[:, -1] += shifts / self.state_.temperature
        self.held_out_ = self.probabilities(logits + shifts)

    def _has_spare_examples(self, coding: Coding) -> bool:
        return len(set(coding.units.tolist())) > 2

    def _strata(self, targets: Tensor) -> Tensor:
        return torch.ones_like(targets[..., :1])

    def _scores_without_examples(self, mean_scores: Tensor, coding: Coding) -> Tensor:
        """A tag that no labelled image has is rare, which its starting logit says already."""
        return torch.zeros_like(mean_scores)
