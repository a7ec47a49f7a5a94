"""The `auto` head, which puts the kernel, the names and the views together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from libfs.blocks import block_slices
from libfs.errors import LibfsError
from libfs.heads import calibration
from libfs.heads.auto import kernel, names
from libfs.heads.auto.coding import ClassCoding, Coding
from libfs.heads.auto.kernel import Tuning, Variation, embed, split_blocks
from libfs.heads.auto.names import USUAL_WEIGHT
from libfs.heads.auto.regression import FirstAnswer, HeldOut, Problem
from libfs.heads.auto.views import Views
from libfs.heads.estimator import Head, as_tensor
from libfs.heads.geometry import inner, lead_of, lengths
from libfs.heads.parameters import Count, NonNegative, Positive

# Up to this many examples are kept for `auto-transductive`. With more, the queries have little to add.
MOST_KEPT_EXAMPLES = 2000
# A narrower block would lose too much with its length, so it is not normalised.
_LEAST_NORMALISED_WIDTH = 16
# Classes that look alike are more often confused. The temperature starts lower by this power of their spread, down to
# this logarithm of it.
_CAUTION, _LEAST_NARROWNESS = 1.6, -0.45
# Names add to the scores without adding as much certainty. The log temperature falls by this share of their size.
_CAUTION_WITH_NAMES = 0.5
# Names are folded into the weights, so their block's scale must not vanish.
_LEAST_TEXT_SCALE = 1e-3


class AutoState(NamedTuple):
    mean: Tensor  # [..., 1, d]
    scales: Tensor  # [..., 1, d]
    shares: Tensor  # [..., b], each block's share of the kernel
    penalty: Tensor  # [..., 1]
    temperature: Tensor  # [..., 1]
    weights: Tensor  # [..., c, d + 1], on embedded rows
    support: Tensor  # [..., n, d], or empty
    targets: Tensor  # [..., n, c], or empty


class Evidence(NamedTuple):
    """What `auto` can learn from besides the examples."""

    names: Tensor | None = None  # [..., c, w], unit embeddings of the classes' names
    views: Views | None = None  # prepared rows
    units: np.ndarray | None = None  # [n], a number shared by the rows that are held out together


class Learned(NamedTuple):
    state: AutoState
    held_out: HeldOut | None
    name_weight: Tensor  # [..., 1, 1]
    view_weights: dict[str, Tensor]


@dataclass(eq=False, repr=False, kw_only=True)
class Auto(Head):
    """Kernel ridge regression, with each block's weight fitted to the task.

    Parameters
    ----------
    alpha : float, default=0.05
        The starting penalty.
    gate : float, default=2.0
        How strongly to turn down a block that sees all the examples as nearly the same. Zero turns that off.
    steps : int, default=20
        Steps of Adam that tune the blocks' weights, the penalty and the temperature on held-out examples.
    shrinkage : float, default=0.3
        Holds those near their starting values.
    blocks, random_state, calibrate
        As for every `Head`, but `calibrate` is on.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.
    name_weight_ : float
        How much the names counted: 0 for not at all, and about 1 for names that fit the images well.
    view_weights_ : dict of str to float
        How much each kind of view counted, from 0 to 1.

    Examples
    --------
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = libfs.heads.Auto().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    alpha: Positive = 0.05
    gate: NonNegative = 2.0
    steps: Count = 20
    shrinkage: NonNegative = 0.3
    calibrate: bool = True

    State = AutoState
    chunk_bytes = 2**26
    sharpness_spread = 0.25
    coding: ClassVar[type[Coding]] = ClassCoding

    def fit(
        self, X: Any, y: Any, groups: Any = None, names: Mapping[Any, Any] | None = None, views: Views | None = None
    ) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X : array of shape (n, d)
            Features. With `names` there may be no rows.
        y : array of shape (n,)
        groups : array of shape (n,), optional
            Rows of one group are held out together, as identical rows are.
        names : dict, optional
            For every class, with examples or without, the unit embedding of its name. One of `blocks` must have
            `matches_text`.
        views : Views, optional
            The features of extra views of some rows.

        Returns
        -------
        self

        Examples
        --------
        >>> blocks = [libfs.Block("image", "mine", 2, matches_text=True)]
        >>> head = libfs.heads.Auto(blocks=blocks).fit([[1, 0]], ["fox"], names={"fox": [1, 0], "owl": [0, 1]})
        >>> head.predict([[0.1, 0.9]]).tolist()
        ['owl']
        """
        X, classes, targets = self.read_examples(X, y, groups, more_classes=list(names or ()))
        rows = as_tensor(X)
        evidence = Evidence(
            names=_in_order(names, classes).to(rows) if names else None,
            views=views and Views(views.owners, {k: self.prepare(v.to(rows)) for k, v in views.features.items()}),
            units=self.units_of(X, groups),
        )
        with torch.no_grad():
            learned = self.learn(self.prepare(rows), targets, evidence, hold_out=self.calibrate)
        self.state_, self.classes_, self.dtype_ = learned.state, classes, X.dtype.name
        self.name_weight_ = float(learned.name_weight) / USUAL_WEIGHT
        self.view_weights_ = {kind: float(weight) for kind, weight in learned.view_weights.items()}
        self.sharpness_, self.held_out_ = 1.0, None
        if learned.held_out is not None:
            self._calibrate(learned.held_out, targets, evidence.units)
        return self

    def prepare(self, rows: Tensor) -> Tensor:
        """Each block is square-rooted if it is non-negative, and normalised."""
        blocks, rows = self.blocks_for(rows), rows.clone()
        for block, part in zip(blocks, split_blocks(rows, blocks)):
            if block.nonnegative:
                part.clamp_(min=0).sqrt_()
            if block.width >= _LEAST_NORMALISED_WIDTH:
                part /= lengths(part)
        return rows

    def solve(self, support: Tensor, targets: Tensor) -> AutoState:
        return self.learn(support, targets, Evidence()).state

    def learn(self, support: Tensor, targets: Tensor, evidence: Evidence, *, hold_out: bool = False) -> Learned:
        """As `solve`, with more evidence and more results."""
        if not support.shape[-2]:
            assert evidence.names is not None
            return self._from_names_alone(support, targets, evidence.names)
        blocks = self.blocks_for(support)
        coding = self.coding(targets, evidence.units)
        variation = kernel.variation_of(support, coding.shares, blocks)
        texts = None if evidence.names is None else coding.relative(evidence.names.mT)  # [..., w, c]
        tuning, name_weight = self._tuned(support, coding, variation, texts)

        shares = tuning.weights.softmax(-1)
        widths = torch.tensor([block.width for block in blocks], device=support.device)
        block_scales = (shares * variation.inverse_variance).sqrt()
        scales = block_scales.repeat_interleave(widths, -1, output_size=support.shape[-1])[..., None, :]
        penalty, temperature = tuning.penalty.exp(), tuning.temperature.exp()

        first = FirstAnswer(coding.start_logits(temperature) / temperature[..., None])
        if texts is not None:
            columns = self._text_columns(support)
            scales[..., columns].clamp_(min=_LEAST_TEXT_SCALE)
            texts = texts * names.weights_by_class(name_weight, coding).to(texts)
            constant = first.constant + self._scores_without_examples(variation.mean[..., columns] @ texts, coding)
            first = FirstAnswer(constant, texts / scales[..., columns].mT, columns)

        # Without an example to spare, nothing could show whether views help.
        views = evidence.views if evidence.views and self._has_spare_examples(coding) else None
        rows = torch.cat([support, *views.features.values()], -2) if views else support
        rows = embed(rows, variation.mean, scales)
        if support.shape[-2] > MOST_KEPT_EXAMPLES:  # this frees their memory for the regression
            support, targets = support[..., :0, :].clone(), targets[..., :0, :].clone()
        weights, held_out, view_weights = Problem(rows, coding, first, penalty, temperature, views).solve(hold_out)
        state = AutoState(variation.mean, scales, shares, penalty, temperature, weights, support, targets)
        return Learned(state, held_out, name_weight, view_weights)

    def logits(self, state: AutoState, query: Tensor) -> Tensor:
        return inner(embed(query, state.mean, state.scales), state.weights) * state.temperature[..., None]

    def queries_at_once(self) -> int:
        """Few rows stay in cache, but each call reads the weights of all classes."""
        return min(max(128, len(self.classes_)), super().queries_at_once())

    @property
    def backbone_weights_(self) -> dict[str, float]:
        """Each backbone's share of the kernel."""
        weights: dict[str, float] = {}
        for block, share in zip(self.blocks_for(self.state_.mean), self.state_.shares.tolist()):
            weights[block.backbone] = weights.get(block.backbone, 0) + share
        return weights

    def _tuned(
        self, support: Tensor, coding: Coding, variation: Variation, texts: Tensor | None
    ) -> tuple[Tuning, Tensor]:
        """The kernel's settings, and the names' weight [..., 1, 1]. A sample of the examples decides both."""
        blocks = self.blocks_for(support)
        weights = kernel.prior_weights(variation, blocks, self.gate)
        narrowness = (weights.softmax(-1) * variation.narrowness.clamp(min=-10)).sum(-1, keepdim=True)
        temperature = np.log(coding.temperature) + _CAUTION * narrowness.clamp(min=_LEAST_NARROWNESS)
        tuning = Tuning(torch.full_like(temperature, np.log(self.alpha)), temperature, weights)
        name_weight = torch.zeros_like(temperature[..., None])
        can_tune = self.steps and self._has_spare_examples(coding)
        if not can_tune and texts is None:
            return tuning, name_weight

        if support.shape[-2] > kernel.TUNING_ROWS:
            chosen = kernel.tuning_sample(support, self._strata(coding.targets))
            support, targets = (rows.take_along_dim(chosen[..., None], -2) for rows in (support, coding.targets))
            coding = self.coding(targets, coding.units[chosen.numpy()] if chosen.ndim == 1 else None)
        kernels = kernel.block_kernels(support, variation, blocks)
        offsets = name_weight
        if texts is not None:
            scores = (support - variation.mean)[..., self._text_columns(support)] @ texts
            name_weight = names.weigh_names(scores, kernel.inverse_system(kernels, tuning, coding), coding)
            offsets = scores * name_weight * coding.has_examples
            size = offsets.square().sum(-1).mean(-1, keepdim=True).sqrt().to(temperature)
            tuning = tuning._replace(temperature=temperature - _CAUTION_WITH_NAMES * size.clamp(max=1))
        if can_tune:
            tuning = kernel.tune(kernels, coding, offsets, tuning, self.steps, self.shrinkage)
        return tuning, name_weight

    def _from_names_alone(self, support: Tensor, targets: Tensor, texts: Tensor) -> Learned:
        blocks = self.blocks_for(support)
        weights = support.new_zeros(len(texts), support.shape[-1] + 1)
        weights[:, self._text_columns(support)] = texts
        weights[:, -1] = -names.EVEN_COSINE
        shares = support.new_tensor([block.matches_text for block in blocks])
        mean = support.new_zeros(1, support.shape[-1])
        penalty, temperature = support.new_tensor([[self.alpha], [names.TEMPERATURE_ALONE]]).unbind()
        state = AutoState(mean, mean + 1, shares, penalty, temperature, weights, support, targets)
        return Learned(state, None, support.new_tensor(USUAL_WEIGHT), {})

    def _text_columns(self, rows: Tensor) -> slice:
        blocks = self.blocks_for(rows)
        for block, columns in zip(blocks, block_slices(blocks)):
            if block.matches_text:
                return columns
        raise LibfsError("class names need a backbone that has a text tower, such as siglip2-base.")

    # What follows is different for tags.

    def _calibrate(self, held_out: HeldOut, targets: Tensor, units: np.ndarray | None) -> None:
        is_alone = ClassCoding(targets, units).peers[:, None] < 1
        logits = held_out.logits.double().masked_fill_(is_alone, torch.nan)
        self.sharpness_ = calibration.fit_sharpness(logits, targets.argmax(1).numpy(), spread=self.sharpness_spread)
        self.held_out_ = self.probabilities(logits)
        self.leads_ = self.sharpness_ * lead_of(held_out.plain_logits.masked_fill_(is_alone, torch.nan)).numpy()

    def _has_spare_examples(self, coding: Coding) -> bool:
        """A batch of episodes has examples of every class, and so need not be looked at."""
        count, class_count = coding.targets.shape[-2:]
        if coding.targets.ndim > 2 or not coding.targets.is_cpu:
            return count > class_count
        return bool(ClassCoding(coding.targets, coding.units).peers.any())

    def _strata(self, targets: Tensor) -> Tensor:
        return targets

    def _scores_without_examples(self, mean_scores: Tensor, coding: Coding) -> Tensor:
        return names.scores_without_examples(mean_scores, coding)


def _in_order(embeddings: Mapping[Any, Any], classes: np.ndarray) -> Tensor:
    if unnamed := [label for label in classes.tolist() if label not in embeddings]:
        raise LibfsError(f"the names lack the class {unnamed[0]!r}.")
    return torch.from_numpy(np.array([embeddings[label] for label in classes.tolist()], float))
