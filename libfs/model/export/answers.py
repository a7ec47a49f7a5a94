"""The last part of an exported model: from one image's features to its probabilities, and whether it is unknown."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from libfs import heads
from libfs.errors import LibfsError
from libfs.heads.geometry import unit_blocks
from libfs.heads.one_class import OneClass

if TYPE_CHECKING:
    from libfs.model.classifier import FewShotClassifier

# The inductive heads whose `logits` need nothing that ONNX lacks, such as a matrix factorisation.
EXPORTABLE_HEADS = ("auto", "baseline", "baseline++", "finetune", "matching", "mlp", "protonet", "ridge", "simpleshot")


def check_exportable(head: Any) -> None:
    member = head.head if isinstance(head, heads.Ensemble) else head
    name = heads.name_of(member) or type(member).__name__
    if name in (*EXPORTABLE_HEADS, "auto-tags", "one-class"):
        return
    reason = ", since its answers depend on the other images" if getattr(member, "transductive", False) else ""
    raise LibfsError(f"the {name} head cannot be exported{reason}. Fit one of: {', '.join(EXPORTABLE_HEADS)}.")


def answering(model: "FewShotClassifier", unknown: float | None) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """A function from features [1, d] to probabilities [c], and to whether the image is unknown."""
    head, examples = model.head_, model.examples_
    has_examples = len(examples.labels) > 0
    rule = model._unknown_rule(unknown if unknown is not None and has_examples else False)

    def answer(features: Tensor) -> tuple[Tensor, Tensor]:
        logits = head.logits(head.state_, head.prepare(features))
        probabilities = head.to_probabilities(logits)
        if rule is None:
            return probabilities[0], torch.tensor(False)
        directions = unit_blocks(features, examples.blocks)
        if isinstance(head, OneClass):
            probabilities = rule.typicality(directions).float()
        calibrated = head.sharpness_ * (logits[:, :1] if model.multi_label else logits)
        return probabilities[0], rule(directions, calibrated)[0]

    return answer
