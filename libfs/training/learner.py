"""What training gives: backbones and an unfitted head, and their file."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from libfs import heads
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.trained import LEARNER_FILE, learner_backbones, mark_of
from libfs.heads import Head
from libfs.model.file import pack, unpack_head
from libfs.training.catalog import METHODS, check_maml_ways, is_maml
from libfs.training.head import LearnedHead

heads.TRAINED_HEADS["learned"] = LearnedHead


@dataclass(frozen=True, eq=False)
class Learner:
    """A trained method, ready to be fitted to new classes.

    `training` holds the recipe, `history` a point of the learning curve per check, and `seen` the marks of the
    training images.
    """

    name: str
    backbones: tuple[Backbone, ...] = field(repr=False)
    head: Head = field(repr=False)
    training: dict[str, Any] = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    seen: frozenset[str] = field(repr=False)

    @property
    def can_adapt(self) -> bool:
        return METHODS[self.training["method"]].further is not None

    def make_head(self, *, adapt: bool = False, **parameters: Any) -> Head:
        """A fresh head with these parameters. `adapt` adds Chen et al.'s further adaptation."""
        method = self.training["method"]
        name, own = heads.name_of(self.head) or "", self.head.get_params()
        if not isinstance(adapt, bool):
            raise LibfsError(f"the parameter adapt must be true or false, not {adapt!r}.")
        if adapt and not self.can_adapt:
            methods = ", ".join(other for other, entry in METHODS.items() if entry.further)
            raise LibfsError(f"{self.name} is a {method} learner, but further adaptation is defined for {methods}.")
        if adapt:
            name, own = ("baseline", {}) if METHODS[method].further == "baseline" else (name, own | {"adapt": True})
        return heads.make(name, **own | {"blocks": blocks_of(self.backbones)} | parameters)

    def takes_ways(self, ways: int | None) -> bool:
        return not is_maml(self.training["method"]) or ways == self.training["ways"]

    def check_ways(self, ways: int | None) -> None:
        """`None` stands for a way that varies."""
        if is_maml(self.training["method"]):
            check_maml_ways(self.training["ways"], ways)

    def save(self, path: str | os.PathLike[str]) -> None:
        description, arrays = pack(self.head, self.backbones)
        arrays["seen"] = np.frombuffer(bytes.fromhex("".join(sorted(self.seen))), np.uint8).reshape(-1, 8)
        LEARNER_FILE.write(path, description | {"training": self.training, "history": self.history}, arrays)


LearnerLike = str | os.PathLike[str] | Learner


def load_learner(path: LearnerLike) -> Learner:
    """Read a file written by `libfs train`."""
    if isinstance(path, Learner):
        return path
    description, arrays = LEARNER_FILE.read(path)
    backbones = learner_backbones(path, description, arrays)
    head = unpack_head(description, arrays, backbones)
    seen = frozenset(mark_of(row.tobytes()) for row in arrays["seen"])
    return Learner(Path(path).name, backbones, head, description["training"], description["history"], seen)
