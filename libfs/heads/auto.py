"""The default head."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.blocks import block_slices
from libfs.heads.ridge import Ridge


@dataclass(eq=False, repr=False, kw_only=True)
class Auto(Ridge):
    """Ridge regression on features normalised block by block."""

    def prepare(self, rows: Tensor) -> Tensor:
        blocks = self.blocks_for(rows)
        parts = zip(blocks, block_slices(blocks))
        return torch.cat([F.normalize(rows[..., part], dim=-1) * block.weight**0.5 for block, part in parts], -1)
