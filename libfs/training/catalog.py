"""The training methods by name. This module imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from libfs.errors import LibfsError, unknown_name


@dataclass(frozen=True)
class MethodEntry:
    """`home` is the class under `libfs.training.methods`, and `options` are its keywords with their defaults.

    A method of the kind "pretraining" classifies batches of base images. An "embedding" method runs episodes on
    features, and an "adapting" one on pixels, because its features depend on the support set.
    `further` is Chen et al.'s further adaptation: a Baseline head on the features, or steps of the method's own.
    """

    home: str
    kind: Literal["pretraining", "embedding", "adapting"]
    options: Mapping[str, Any] = field(default_factory=dict)
    learns_on_frozen: bool = False
    further: Literal["baseline", "steps"] | None = None


_RELATION = {"query_statistics": False}
_MAML = {"inner_steps": 5, "inner_rate": 0.01, "zero_classifier": False, "query_statistics": False}
_FEAT = {"temperature": 64.0, "contrast_weight": 0.01, "contrast_temperature": 64.0}

METHODS = {
    "baseline": MethodEntry("pretraining.LinearPretraining", "pretraining"),
    "baseline++": MethodEntry("pretraining.CosinePretraining", "pretraining", {"scale": 2.0}),
    "protonet": MethodEntry("closed_form.ProtoNet", "embedding", further="baseline"),
    "matching": MethodEntry("matching.MatchingNet", "embedding", learns_on_frozen=True, further="baseline"),
    "relation": MethodEntry("relation.RelationNet", "embedding", _RELATION, learns_on_frozen=True, further="steps"),
    "relation-mse": MethodEntry("relation.RelationMSE", "embedding", _RELATION, learns_on_frozen=True, further="steps"),
    "maml": MethodEntry("maml.MAML", "adapting", _MAML, further="steps"),
    "maml-first-order": MethodEntry("maml.FirstOrderMAML", "adapting", _MAML, further="steps"),
    "simple-cnaps": MethodEntry("cnaps.SimpleCNAPS", "adapting"),
    "transductive-cnaps": MethodEntry("cnaps.TransductiveCNAPS", "adapting"),
    "feat": MethodEntry("feat.FEAT", "embedding", _FEAT, learns_on_frozen=True),
    "ridge": MethodEntry("closed_form.LearnedRidge", "embedding", learns_on_frozen=True),
}


def method_entry(name: str) -> MethodEntry:
    if name not in METHODS:
        raise unknown_name("method", name, METHODS)
    return METHODS[name]


def is_maml(method: str) -> bool:
    return METHODS[method].home.startswith("maml.")


def is_cnaps(method: str) -> bool:
    return METHODS[method].home.startswith("cnaps.")


def is_relation(method: str) -> bool:
    return METHODS[method].home.startswith("relation.")


def check_maml_ways(trained: int, asked: int | None) -> None:
    if asked != trained:
        raise LibfsError(
            f"this MAML learner was trained for {trained} classes, so it cannot take {asked or 'a varying number'}. "
            f"Give it {trained}, or train another with --ways."
        )


def check_relation_adaptable(shots: int) -> None:
    if shots < 2:
        raise LibfsError("RelationNet's further adaptation splits each class in two, so it needs at least 2 shots.")
