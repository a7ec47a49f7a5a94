"""The regression of `auto`, once its kernel is settled: a first answer, plus a fit of what that answer leaves."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from libfs.heads import ridge
from libfs.heads.auto.coding import Coding
from libfs.heads.auto.left_out import Regression, regress
from libfs.heads.auto.views import Views, regress_with_views
from libfs.heads.large_matrices import gram

# Each choice of views is judged at the best of these factors on the temperature, which was tuned without views.
_SHARPNESSES = (0.7, 1.0, 1.4)


class FirstAnswer(NamedTuple):
    """Scores that owe nothing to the regression: a constant and, with names, a linear function of some columns."""

    constant: Tensor  # [..., 1, c]
    slopes: Tensor | None = None  # [..., w, c]
    columns: slice = slice(0)


class HeldOut(NamedTuple):
    """Logits [..., n, c] for each example from a fit without its unit."""

    logits: Tensor  # as a refit would give them, which makes up for the class being smaller
    plain_logits: Tensor  # without that, which would overstate the lead of a clear class


class Solution(NamedTuple):
    weights: Tensor  # [..., c, d + 1]
    held_out: HeldOut | None
    view_weights: dict[str, Tensor]


@dataclass(frozen=True)
class Problem:
    """`rows` are embedded: the n examples, and then each kind of `views`."""

    rows: Tensor
    coding: Coding
    first: FirstAnswer
    penalty: Tensor  # [..., 1]
    temperature: Tensor  # [..., 1]
    views: Views | None

    def solve(self, hold_out: bool) -> Solution:
        owners = self._owners()
        penalties, units = self.coding.penalties(self.penalty)[..., owners], self.coding.units[owners]
        # The codes and the names' scores are regressed side by side, since only the codes depend on the classes' sizes.
        wanted = self.coding.codes[..., owners, :]
        if self._name_scores is not None:
            wanted = torch.cat([wanted, self._name_scores], -1)

        view_weights: dict[str, Tensor] = {}
        if self.views is not None:
            found, view_weights = regress_with_views(gram(self.rows), wanted, penalties, units, self.views, self._loss)
        elif hold_out:
            found = regress(self.rows, wanted, penalties, units)
        else:
            return Solution(self._plus_first(ridge.solve(self.rows, self._remainder(wanted), penalties)), None, {})
        return Solution(self._weights(found), self._held_out(found.left_out) if hold_out else None, view_weights)

    def _owners(self) -> np.ndarray | slice:
        """The example that each row shows."""
        if self.views is None:
            return slice(None)
        viewed = np.tile(self.views.owners, len(self.views.features))
        return np.concatenate([np.arange(len(self.coding.units)), viewed])

    @cached_property
    def _name_scores(self) -> Tensor | None:
        return None if self.first.slopes is None else self.rows[..., self.first.columns] @ self.first.slopes

    def _remainder(self, side_by_side: Tensor) -> Tensor:
        """What belongs to the codes, less what belongs to the names' scores."""
        if self._name_scores is None:
            return side_by_side
        of_codes, of_names = side_by_side.chunk(2, -1)
        return of_codes - of_names

    def _weights(self, found: Regression) -> Tensor:
        return self._plus_first(self._remainder(found.coefficients).mT.to(self.rows) @ self.rows)

    def _plus_first(self, weights: Tensor) -> Tensor:
        weights[..., -1:] += self.first.constant.mT
        if self.first.slopes is not None:
            weights[..., self.first.columns] += self.first.slopes.mT
        return weights

    def _held_out(self, left_out: Tensor) -> HeldOut:
        of_codes, rest = left_out, self.first.constant
        if self._name_scores is not None:
            of_codes, of_names = left_out.chunk(2, -1)
            rest = rest + self._name_scores[..., : left_out.shape[-2], :] - of_names
        temperature = self.temperature[..., None]
        return HeldOut((self.coding.as_if_refitted(of_codes) + rest) * temperature, (of_codes + rest) * temperature)

    def _loss(self, left_out: Tensor) -> Tensor:
        logits = self._held_out(left_out).logits
        return torch.stack([self.coding.loss(logits * factor) for factor in _SHARPNESSES]).amin(0)
