"""A block is a run of feature columns with one origin: a backbone's pooled output, or a tap."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from libfs.errors import LibfsError


@dataclass(frozen=True)
class Block:
    """Describes a run of adjacent feature columns. A head's `blocks` list them from left to right.

    Parameters
    ----------
    name : str
    backbone : str
        The backbone that the columns come from. Ensembles fit one head per backbone.
    width : int
        The number of columns.
    weight : float, default 1
        The block's prior weight relative to the others.
    nonnegative : bool, default False
        Whether its values are never negative. This is declared, and never guessed from data.
    spread : float, optional
        The usual 1 − cosine between varied photos, where known.
    matches_text : bool, default False
        Whether it is the embedding that its backbone's text tower describes.

    Examples
    --------
    >>> blocks = [libfs.Block("colour", "mine", 3), libfs.Block("shape", "mine", 20, weight=2)]
    >>> libfs.heads.make("auto", blocks=blocks).blocks[1].width
    20
    """

    name: str
    backbone: str
    width: int
    weight: float = 1.0
    nonnegative: bool = False
    spread: float | None = None
    matches_text: bool = False


def check_blocks(blocks: Sequence[Block] | None, width: int) -> tuple[Block, ...]:
    """The blocks of an array that is `width` wide. Without a description it is one signed block."""
    if blocks is None:
        return (Block("features", "features", width),)
    total = sum(block.width for block in blocks)
    if total != width:
        raise LibfsError(f"the blocks describe {total} features, but the array has {width}.")
    return tuple(blocks)


def block_slices(blocks: Sequence[Block]) -> list[slice]:
    return adjacent_slices([block.width for block in blocks])


def adjacent_slices(widths: Sequence[int]) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, accumulate(widths))]


def by_backbone(blocks: Sequence[Block]) -> dict[str, tuple[tuple[Block, ...], slice | list[int]]]:
    """Each backbone's blocks and the columns that they fill, as a slice where they are adjacent."""
    groups: dict[str, list[tuple[Block, slice]]] = {}
    for block, part in zip(blocks, block_slices(blocks)):
        groups.setdefault(block.backbone, []).append((block, part))
    joined = {}
    for name, members in groups.items():
        member_blocks, parts = zip(*members)
        joined[name] = (member_blocks, _join(parts))
    return joined


def _join(parts: Sequence[slice]) -> slice | list[int]:
    if all(left.stop == right.start for left, right in pairwise(parts)):
        return slice(parts[0].start, parts[-1].stop)
    return [column for part in parts for column in range(part.start, part.stop)]
