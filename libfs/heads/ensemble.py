"""One copy of a head per backbone, joined by vote or by mean logit. Chowdhury et al., ICCV 2021."""

from dataclasses import dataclass, replace
from typing import Any, Literal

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
    return F.one_hot(logits.argmax(-1), logits.shape[-1]).to(logits.dtype).mean(0).clamp_min(TINY).log()


@dataclass(eq=False, repr=False)
class Ensemble(Head):
    """Fits `head` to each backbone's blocks. "hard" takes a majority vote, and "soft" the mean logit."""

    head: Head
    voting: Literal["hard", "soft"] = "soft"

    @property
    def transductive(self) -> bool:  # type: ignore[override]
        return self.head.transductive

    @property
    def chunk_bytes(self) -> int:  # type: ignore[override]
        return self.head.chunk_bytes

    def members(self) -> list[tuple[Head, slice | list[int]]]:
        """Each member, with the columns that it sees."""
        if self.blocks is None:
            return [(self.head, slice(None))]
        return [(replace(self.head, blocks=blocks), columns) for blocks, columns in by_backbone(self.blocks).values()]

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
        return torch.stack(
            [member.logits(own, query[..., columns]) for (member, columns), own in zip(self.members(), state)]
        )

    def logits(self, state: list[Any], query: Tensor) -> Tensor:
        return combine(self.member_logits(state, query), self.voting)

    def state_arrays(self) -> dict[str, Tensor]:
        return {f"{i}.{name}": array for i, own in enumerate(self.state_) for name, array in own._asdict().items()}

    def restore_state(self, arrays: dict[str, Tensor]) -> None:
        self.state_ = [
            member.State(*(arrays[f"{i}.{name}"] for name in member.State._fields))
            for i, (member, _) in enumerate(self.members())
        ]
