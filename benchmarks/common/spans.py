"""A set's features in far fewer columns, with every inner product that `auto` takes left as it was."""

from dataclasses import replace

import numpy as np
import torch

from libfs import heads
from libfs.heads.auto.kernel import split_blocks


def in_span(features, blocks):
    """Rows [n, ·] and their blocks. The block that names are compared with keeps its columns."""
    prepared = heads.Auto(blocks=blocks).prepare(torch.from_numpy(features))
    parts, narrowed = [], []
    for block, part in zip(blocks, split_blocks(prepared, blocks)):
        if block.width > len(part) and not block.matches_text:
            part = torch.linalg.qr(part.T, mode="r").R.T
        parts.append(part.numpy())
        narrowed.append(replace(block, width=part.shape[1], nonnegative=False))
    return np.concatenate(parts, 1), tuple(narrowed)
