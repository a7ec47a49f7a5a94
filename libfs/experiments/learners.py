"""Learners as entrants in a benchmark, each on the features or pixels of its own backbones."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from libfs import heads
from libfs.data.inputs import Source
from libfs.data.tally import Tally
from libfs.episodes.data import Data, gather
from libfs.episodes.protocol import Protocol
from libfs.errors import LibfsError
from libfs.extractors.trained import marks_in, warn_if_seen
from libfs.features.passes import Settings
from libfs.training.catalog import check_relation_adaptable, is_relation
from libfs.training.learner import Learner, LearnerLike, load_learner

Learners = LearnerLike | Sequence[LearnerLike] | Mapping[str, LearnerLike]


class Entrant(NamedTuple):
    name: str
    learner: Learner
    head: heads.Head


class Entrants:
    """The learners of one benchmark, checked against its source and protocol before anything is extracted.

    With `adapt`, each learner that has a further adaptation enters twice: without it and with it.
    `parameters` are set on every learner's head that has them.
    """

    def __init__(
        self,
        learners: Learners | None,
        source: Source | Data,
        protocol: Protocol,
        settings: Settings,
        *,
        adapt: bool = False,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        self.source = source.source if isinstance(source, Data) else source
        self.protocol, self.settings = protocol, settings
        self.listed: list[Entrant] = []
        named = _by_name(learners)
        if adapt and not any(learner.can_adapt for learner in named.values()):
            raise LibfsError("further adaptation needs a ProtoNet, MatchingNet, RelationNet or MAML learner.")
        for name, learner in named.items():
            self._enter(name, learner, False, parameters or {})
            if adapt and learner.can_adapt:
                self._enter(f"{name}, adapted", learner, True, parameters or {})
        known = {key for entrant in self.listed for key in entrant.head.get_params()}
        if unknown := next((key for key in parameters or () if key not in known), None):
            raise LibfsError(f"no learner's head has the parameter '{unknown}'.")

    def check_ways(self) -> None:
        for entrant in self.listed:
            for sampler in self.protocol.samplers():
                entrant.learner.check_ways(sampler.settings()["ways"])

    def gather(self, tally: Tally | None = None) -> list[tuple[Entrant, Data]]:
        """Each entrant with its rows. Entrants with the same backbones share them."""
        held: dict[tuple[str, ...], Data] = {}
        for learner in dict.fromkeys(entrant.learner for entrant in self.listed):
            if (key := _identities(learner)) not in held:
                how: dict[str, Any] = {"library": learner.backbones, "settings": self.settings, "tally": tally}
                held[key] = gather(self.source, None, self.protocol.check, **how)
            # `gather` has warned already of the images that trained the backbones.
            warn_if_seen(learner.name, learner.seen - marks_in(learner.backbones), held[key].keys)
        return [(entrant, held[_identities(entrant.learner)]) for entrant in self.listed]

    def describe(self) -> dict[str, Any]:
        return {"learners": {name: learner.training for name, learner, _ in self.listed}} if self.listed else {}

    def _enter(self, name: str, learner: Learner, adapt: bool, parameters: Mapping[str, Any]) -> None:
        if self.source is None:
            raise LibfsError("a learner runs its own backbone, so it needs images or a feature file, not an array.")
        if self.source.stored and learner.backbones[0].is_pixels:
            raise LibfsError(f"{name} needs pixels, but {self.source.name} holds features. Give the images.")
        if adapt and is_relation(learner.training["method"]):
            check_relation_adaptable(min(sampler.settings()["shots"] or 1 for sampler in self.protocol.samplers()))
        own = learner.make_head(adapt=adapt).get_params()
        wanted = {"random_state": self.protocol.seed, "precision": self.settings.precision, **parameters}
        head = learner.make_head(**{"adapt": adapt} | {key: value for key, value in wanted.items() if key in own})
        self.listed.append(Entrant(name, learner, head))


def _by_name(learners: Learners | None) -> dict[str, Learner]:
    if isinstance(learners, Mapping):
        return {name: load_learner(learner) for name, learner in learners.items()}
    listed = [learners] if isinstance(learners, str | os.PathLike | Learner) else learners or ()
    loaded = [load_learner(learner) for learner in listed]
    names = [learner.name for learner in loaded]
    return {own.name + f" #{i}" * (names.count(own.name) > 1): own for i, own in enumerate(loaded, 1)}


def _identities(learner: Learner) -> tuple[str, ...]:
    return tuple(backbone.identity for backbone in learner.backbones)
