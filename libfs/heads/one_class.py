"""The head of a model with a single class. There is nothing to choose, so the rule for unknown images decides all."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.utils.validation import validate_data
from torch import Tensor

from libfs.heads.estimator import Head


class Nothing(NamedTuple):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class OneClass(Head):
    State = Nothing
    stored_name = "one-class"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X = validate_data(self, X, dtype=[np.float64, np.float32])
        self.state_, self.classes_, self.dtype_ = Nothing(), np.unique(y), X.dtype.name
        self.sharpness_, self.held_out_ = 1.0, None
        return self

    def logits(self, state: Nothing, query: Tensor) -> Tensor:
        return torch.zeros_like(query[..., :1])
