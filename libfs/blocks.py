"""A block is a run of feature columns with one origin: a backbone's pooled output, or a tap."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from libfs.errors import LibfsError


@dataclass(frozen=True)
class Block:
    """Describes `width` adjacent columns.

    `weight` is the block's prior weight relative to the others. `nonnegative` is declared by the
    backbone and never guessed from data. `spread` is the usual 1 − cosine between varied photos, where known.
    """

    name: str
    backbone: str
    width: int
    weight: float = 1.0
    nonnegative: bool = False
    spread: float | None = None


def check_blocks(blocks: Sequence[Block] | None, width: int) -> tuple[Block, ...]:
    """The blocks of an array that is `width` wide. Without a description it is one signed block."""
    if blocks is None:
        return (Block("features", "features", width),)
    total = sum(block.width for block in blocks)
    if total != width:
        raise LibfsError(f"the blocks describe {total} features, but the array has {width}.")
    return tuple(blocks)


def block_slices(blocks: Sequence[Block]) -> list[slice]:
    ends = accumulate(block.width for block in blocks)
    return [slice(end - block.width, end) for block, end in zip(blocks, ends)]


def by_backbone(blocks: Sequence[Block]) -> dict[str, tuple[tuple[Block, ...], slice | list[int]]]:
    """Each backbone's blocks and the columns that they fill, as a slice where they are adjacent."""
    groups: dict[str, list[tuple[Block, slice]]] = {}
    for block, part in zip(blocks, block_slices(blocks)):
        groups.setdefault(block.backbone, []).append((block, part))
    return {name: (tuple(block for block, _ in own), _join([part for _, part in own])) for name, own in groups.items()}


def _join(parts: list[slice]) -> slice | list[int]:
    if all(left.stop == right.start for left, right in pairwise(parts)):
        return slice(parts[0].start, parts[-1].stop)
    return [column for part in parts for column in range(part.start, part.stop)]
