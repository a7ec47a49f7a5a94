"""Trained learners in a benchmark, each on the features or pixels of its own backbones."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from libfs.data.table import ImageTable
from libfs.episodes.labelled import Examples, LabelledFeatures, gather
from libfs.episodes.protocol import Protocol
from libfs.errors import LibfsError
from libfs.extractors.trained import marks_in, warn_if_seen
from libfs.features.settings import Settings
from libfs.heads import Head
from libfs.training.catalog import check_relation_adaptable, is_relation
from libfs.training.learner import Learner, LearnerLike, load_learner

Learners = LearnerLike | Sequence[LearnerLike] | Mapping[str, LearnerLike]


class LearnerRun(NamedTuple):
    """A learner with the head that is to be scored, under the name that the report gives it."""

    name: str
    learner: Learner
    head: Head


def plan_learners(
    learners: Learners | None,
    protocol: Protocol,
    settings: Settings,
    *,
    adapt: bool = False,
    parameters: Mapping[str, Any] | None = None,
) -> list[LearnerRun]:
    """With `adapt`, each learner that has a further adaptation runs twice: without it and with it.

    `parameters` are set on every learner's head that has them.
    """
    named = _by_name(learners)
    if adapt and not any(learner.can_adapt for learner in named.values()):
        raise LibfsError("further adaptation needs a ProtoNet, MatchingNet, RelationNet or MAML learner.")
    wanted = {"random_state": protocol.seed, "precision": settings.precision, **(parameters or {})}
    runs = []
    for name, learner in named.items():
        runs.append(LearnerRun(name, learner, _head_of(learner, False, wanted)))
        if adapt and learner.can_adapt:
            if is_relation(learner.training["method"]):
                check_relation_adaptable(min(sampler.settings()["shots"] or 1 for sampler in protocol.samplers()))
            runs.append(LearnerRun(f"{name}, adapted", learner, _head_of(learner, True, wanted)))
    known = {key for run in runs for key in run.head.get_params()}
    if unknown := next((key for key in parameters or () if key not in known), None):
        raise LibfsError(f"no learner's head has the parameter '{unknown}'.")
    return runs


def check_learners(runs: Sequence[LearnerRun], examples: Examples) -> None:
    """Refuse examples that a learner cannot run on, before anything is extracted."""
    for run in runs:
        if not isinstance(examples, ImageTable):
            raise LibfsError("a learner runs its own backbone, so it needs images or a feature file, not an array.")
        if examples.feature_files and run.learner.backbones[0].is_pixels:
            raise LibfsError(f"{run.name} needs pixels, but {examples.name} holds features. Give the images.")


def gather_for_learners(
    runs: Sequence[LearnerRun], examples: Examples, protocol: Protocol, settings: Settings
) -> list[LabelledFeatures]:
    """The rows for each run. Learners with the same backbones share them."""
    by_backbones: dict[tuple[str, ...], LabelledFeatures] = {}
    by_learner: dict[Learner, LabelledFeatures] = {}
    for learner in dict.fromkeys(run.learner for run in runs):
        identities = tuple(backbone.identity for backbone in learner.backbones)
        if identities not in by_backbones:
            by_backbones[identities] = gather(examples, learner.backbones, settings, protocol.check)
        by_learner[learner] = by_backbones[identities]
        # `gather` has warned already of the images that trained the backbones.
        warn_if_seen(learner.name, learner.seen - marks_in(learner.backbones), by_learner[learner].keys)
    return [by_learner[run.learner] for run in runs]


def describe_learners(runs: Sequence[LearnerRun]) -> dict[str, Any]:
    return {"learners": {run.name: run.learner.training for run in runs}} if runs else {}


def _head_of(learner: Learner, adapt: bool, wanted: Mapping[str, Any]) -> Head:
    accepted = learner.make_head(adapt=adapt).get_params()
    parameters = {key: value for key, value in wanted.items() if key in accepted}
    return learner.make_head(**{"adapt": adapt} | parameters)


def _by_name(learners: Learners | None) -> dict[str, Learner]:
    if isinstance(learners, Mapping):
        return {name: load_learner(learner) for name, learner in learners.items()}
    listed = [learners] if isinstance(learners, str | os.PathLike | Learner) else learners or ()
    loaded = [load_learner(learner) for learner in listed]
    names = [learner.name for learner in loaded]
    named = {}
    for number, learner in enumerate(loaded, 1):
        if names.count(learner.name) > 1:
            named[f"{learner.name} #{number}"] = learner
        else:
            named[learner.name] = learner
    return named
