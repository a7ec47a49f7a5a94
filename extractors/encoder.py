"""The one interface behind every backbone: pixels in, a pooled vector and inner maps out."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target

_LAYER_NORM_EPSILON = 1e-6


class Encoding(NamedTuple):
    """What an encoder makes of b images, in float32.

    Attributes
    ----------
    pooled : Tensor
        The network's usual output [b, d].
    maps : dict of int to Tensor
        The places [b, side², channels] of each tapped stage, in row order. Stages count from 1, after the stem.
        The last has passed the network's final normalisation. A transformer's others are layer-normalised.
    attention : Tensor or None
        The attention [b, side²] that the pooled vector pays to the last stage's places, where a tap asks for it.
    """

    pooled: Tensor
    maps: dict[int, Tensor]
    attention: Tensor | None = None


class Encoder(ABC):
    """A backbone's network, loaded onto a device. A subclass has only `encode` to write.

    Several threads may call one encoder at once.

    Parameters
    ----------
    backbone : Backbone
        It holds the encoder's preprocessing (`view`), its `identity`, and the stages whose maps are wanted.
    target : Target
        The device and the precision.
    """

    def __init__(self, backbone: Backbone, target: Target) -> None:
        self.backbone = backbone
        self.target = target
        self.tapped_stages = backbone.tapped_stages
        self.wants_attention = any(output.attended for output in backbone.outputs)
        mean = torch.tensor(backbone.view.mean, device=target.device)
        std = torch.tensor(backbone.view.std, device=target.device)
        # One value per column and channel, since torch is slow to broadcast along an axis of three.
        self._gain = (1 / (255 * std)).repeat(backbone.view.size, 1)
        self._offset = (-mean / std).repeat(backbone.view.size, 1)

    def __call__(self, pixels: Tensor) -> Encoding:
        """Encode uint8 pixels [b, size, size, 3], as `render` gives them for the backbone's view."""
        images = torch.addcmul(self._offset, pixels.float(), self._gain)
        return self.encode(images.permute(0, 3, 1, 2))

    @abstractmethod
    def encode(self, images: Tensor) -> Encoding:
        """Encode normalised float32 images [b, 3, size, size], whose channels are last in memory."""


def layer_normalise(tokens: Tensor) -> Tensor:
    """A layer norm over the last axis, without scale or shift."""
    return F.layer_norm(tokens, tokens.shape[-1:], eps=_LAYER_NORM_EPSILON)
