"""One copy of a head per backbone, joined by vote or by mean logit. Chowdhury et al., ICCV 2021."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.blocks import by_backbone
from libfs.errors import LibfsError
from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY


def combine(logits: Tensor, voting: str) -> Tensor:
    """Members' logits [members, ..., c] to one set. Under `argmax`, tied votes go to the lowest class."""
    if voting == "soft":
        return logits.mean(0)
    votes = F.one_hot(logits.argmax(-1), logits.shape[-1]).to(logits.dtype)
    return votes.mean(0).clamp_min(TINY).log()


class Member(NamedTuple):
    head: Head
    columns: slice | list[int]  # those of the features that it sees


@dataclass(eq=False, repr=False)
class Ensemble(Head):
    """Fits `head` to each backbone's blocks. "hard" takes a majority vote, and "soft" the mean logit.

    Parameters
    ----------
    head : Head
        The head of which each backbone gets a copy.
    voting : {"soft", "hard"}, default="soft"
        How the copies are joined. Tied votes go to the first of `classes_`.
    blocks : sequence of Block, optional
        Which backbone each column comes from. Without it there is one copy, which sees all columns.
    random_state, calibrate
        As for every `Head`. The copies keep the seed of `head`.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    Two of three backbones take the query for a fox:

    >>> from libfs import Block
    >>> from libfs.heads import Ensemble, ProtoNet
    >>> blocks = [Block(name, backbone=name, width=1) for name in ("a", "b", "c")]
    >>> ensemble = Ensemble(ProtoNet(), "hard", blocks=blocks).fit([[0, 0, 0], [4, 4, 4]], ["fox", "owl"])
    >>> ensemble.predict_proba([[1, 1, 9]]).round(2).tolist()
    [[0.67, 0.33]]
    """

    head: Head
    voting: Literal["hard", "soft"] = "soft"

    @property
    def transductive(self) -> bool:  # type: ignore[override]
        return self.head.transductive

    @property
    def chunk_bytes(self) -> int:  # type: ignore[override]
        return self.head.chunk_bytes

    def members(self) -> list[Member]:
        """A copy of the head for each backbone."""
        if self.blocks is None:
            return [Member(self.head, slice(None))]
        backbones = by_backbone(self.blocks).values()
        return [Member(replace(self.head, blocks=blocks), columns) for blocks, columns in backbones]

    def check_parameters(self) -> None:
        if not isinstance(self.head, Head):
            raise LibfsError(f"an ensemble needs one of libfs's heads, not {type(self.head).__name__}.")
        super().check_parameters()
        self.head.check_parameters()

    def prepare(self, rows: Tensor) -> Tensor:
        self.blocks_for(rows)
        prepared = torch.empty_like(rows)
        for member, columns in self.members():
            prepared[..., columns] = member.prepare(rows[..., columns])
        return prepared

    def solve(self, support: Tensor, targets: Tensor) -> list[Any]:
        return [member.solve(support[..., columns], targets) for member, columns in self.members()]

    def member_logits(self, state: list[Any], query: Tensor) -> Tensor:
        """Each member's logits, stacked as [members, ..., q, c]."""
        logits = []
        for member, member_state in zip(self.members(), state):
            logits.append(member.head.logits(member_state, query[..., member.columns]))
        return torch.stack(logits)

    def logits(self, state: list[Any], query: Tensor) -> Tensor:
        return combine(self.member_logits(state, query), self.voting)

    def state_arrays(self) -> dict[str, Tensor]:
        arrays = {}
        for number, member_state in enumerate(self.state_):
            for name, array in member_state._asdict().items():
                arrays[f"{number}.{name}"] = array
        return arrays

    def restore_state(self, arrays: dict[str, Tensor]) -> None:
        self.state_ = []
        for number, member in enumerate(self.members()):
            fields = {name: arrays[f"{number}.{name}"] for name in member.head.State._fields}
            self.state_.append(member.head.State(**fields))
