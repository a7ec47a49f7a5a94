"""What training gives: backbones and an unfitted head, and their file."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from libfs import heads
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.trained import LEARNER_FILE, learner_backbones, mark_of, pack_backbones
from libfs.heads import Head
from libfs.heads.storage import pack_head, unpack_head
from libfs.training.catalog import METHODS, check_maml_ways, is_maml
from libfs.training.head import LearnedHead

# The heads that a learner, or a model fitted with one, may hold.
STORED_HEADS = heads.HEADS | {LearnedHead.stored_name: LearnedHead}


@dataclass(frozen=True, eq=False)
class Learner:
    """A trained method, ready to be fitted to new classes. `libfs.train` and `libfs.load_learner` return one.

    Attributes
    ----------
    name : str
    backbones : tuple of Backbone
    head : Head
        Not yet fitted to any classes.
    training : dict
        The recipe.
    history : list of dict
        The `episode`, `loss`, `accuracy` and any `validation` score at each check.
    seen : frozenset of str
        Marks of the training images, by which a benchmark notices them.
    curve : list of dict
        The `episode`, `loss` and `accuracy` of up to 50 even stretches of the run.

    Examples
    --------
    >>> learner = libfs.train("labelled/", "protonet", ways=3, episodes=2, size=32)
    >>> libfs.FewShotClassifier(learner=learner).fit("labelled/").classes_.tolist()
    ['blue', 'green', 'red']
    """

    name: str
    backbones: tuple[Backbone, ...] = field(repr=False)
    head: Head = field(repr=False)
    training: dict[str, Any] = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    seen: frozenset[str] = field(repr=False)
    curve: list[dict[str, Any]] = field(repr=False)

    @property
    def can_adapt(self) -> bool:
        """Whether the method has a further adaptation."""
        return METHODS[self.training["method"]].further is not None

    def make_head(self, *, adapt: bool = False, **parameters: Any) -> Head:
        """A fresh head with these parameters. `adapt` adds Chen et al.'s further adaptation."""
        method = self.training["method"]
        if not isinstance(adapt, bool):
            raise LibfsError(f"the parameter adapt must be true or false, not {adapt!r}.")
        if adapt and not self.can_adapt:
            methods = ", ".join(other for other, entry in METHODS.items() if entry.further)
            raise LibfsError(f"{self.name} is a {method} learner, but further adaptation is defined for {methods}.")
        parameters = {"blocks": blocks_of(self.backbones)} | parameters
        if adapt and METHODS[method].further == "baseline":
            return heads.make("baseline", **parameters)
        trained = self.head.get_params() | ({"adapt": True} if adapt else {})
        return heads.build(type(self.head), None, trained | parameters)

    def takes_ways(self, ways: int | None) -> bool:
        """Whether it can be fitted to that many classes. MAML keeps the number that it was trained for."""
        return not is_maml(self.training["method"]) or ways == self.training["ways"]

    def check_ways(self, ways: int | None) -> None:
        """Raise unless it `takes_ways`. `None` stands for a way that varies."""
        if is_maml(self.training["method"]):
            check_maml_ways(self.training["ways"], ways)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the learner file, which `libfs.load_learner` and `--learner` read. It replaces only a learner."""
        description, arrays = pack_head(self.head)
        description["backbones"], weights = pack_backbones(self.backbones)
        arrays |= weights
        arrays["seen"] = np.frombuffer(bytes.fromhex("".join(sorted(self.seen))), np.uint8).reshape(-1, 8)
        description |= {"training": self.training, "history": self.history, "curve": self.curve}
        LEARNER_FILE.write(path, description, arrays)


LearnerLike = str | os.PathLike[str] | Learner


def load_learner(path: LearnerLike) -> Learner:
    """Read a file written by `libfs train`. It holds no code, so nothing in it is run.

    Parameters
    ----------
    path : path

    Returns
    -------
    Learner

    Examples
    --------
    >>> _ = libfs.train("labelled/", "protonet", ways=3, episodes=2, size=32, output="tiny.learner")
    >>> libfs.load_learner("tiny.learner").training["method"]
    'protonet'
    """
    if isinstance(path, Learner):
        return path
    description, arrays = LEARNER_FILE.read(path)
    backbones = learner_backbones(path, description, arrays)
    head = unpack_head(description, arrays, blocks_of(backbones), STORED_HEADS)
    seen = frozenset(mark_of(row.tobytes()) for row in arrays["seen"])
    history = description["history"]
    curve = description.get("curve") or history
    return Learner(Path(path).name, backbones, head, description["training"], history, seen, curve)
