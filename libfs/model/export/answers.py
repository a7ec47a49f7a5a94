"""The last part of an exported model: from one image's features to its probabilities, and whether it is unknown."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from libfs import heads
from libfs.errors import LibfsError, LibfsWarning
from libfs.heads.auto.tags import AutoTags
from libfs.heads.geometry import unit_blocks
from libfs.heads.one_class import OneClass
from libfs.model.unknowns import loss_from

if TYPE_CHECKING:
    from libfs.model.classifier import FewShotClassifier

# The inductive heads whose `logits` need nothing that ONNX lacks, such as a matrix factorisation.
EXPORTABLE_HEADS = ("auto", "baseline", "baseline++", "finetune", "matching", "mlp", "protonet", "ridge", "simpleshot")


def check_exportable(head: Any) -> None:
    member = head.head if isinstance(head, heads.Ensemble) else head
    name = heads.name_of(member) or type(member).__name__
    if name in (*EXPORTABLE_HEADS, AutoTags.stored_name, OneClass.stored_name):
        return
    reason = ", since its answers depend on the other images" if getattr(member, "transductive", False) else ""
    raise LibfsError(f"the {name} head cannot be exported{reason}. Fit one of: {', '.join(EXPORTABLE_HEADS)}.")


def kind_of(model: "FewShotClassifier") -> str:
    """How the probabilities are to be read."""
    if isinstance(model.head_, OneClass):
        return "one class"
    return "tags" if model.multi_label else "classes"


def choose_loss(model: "FewShotClassifier", unknown: bool | float) -> float | None:
    """The share of known images that the file's rule for unknown ones may lose, or None for a file without it."""
    if unknown is False and isinstance(model.head_, OneClass):
        raise LibfsError("a model of one class is nothing but its rule for unknown images, so that cannot be left out.")
    if unknown is True and not len(model.examples_.labels):
        message = "this model rests on names alone, so nothing shows what is unfamiliar. `unknown` will never be true."
        warnings.warn(message, LibfsWarning, stacklevel=5)
        return None
    return loss_from(unknown)


def answering(model: "FewShotClassifier", loss: float | None) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """A function from features [1, d] to probabilities [c], and to whether the image is unknown."""
    head, examples = model.head_, model.examples_
    try:
        rule = model._unknown_rule(False if loss is None else loss)
    except LibfsError as error:
        raise LibfsError(f"{error} Or export it without the rule for unknown images, by --no-unknown.") from error

    def answer(features: Tensor) -> tuple[Tensor, Tensor]:
        logits = head.logits(head.state_, head.prepare(features))
        probabilities = head.to_probabilities(logits)
        if rule is None:
            return probabilities[0], torch.tensor(False)
        directions = unit_blocks(features, examples.blocks)
        # The rule counts all images of a model with tags as one class.
        calibrated = head.sharpness_ * (logits[:, :1] if model.multi_label else logits)
        return probabilities[0], rule(directions, calibrated)[0]

    return answer
