"""What the convolutional families share: a stem, a few stages, and an average over the last one's places."""

import torch
from torch import Tensor

from libfs.extractors.encoder import Encoder, Encoding
from libfs.extractors.fused.layers import Step


class ConvolutionalEncoder(Encoder):
    """A subclass builds `stem`, which takes float32 images, and `stages`."""

    stem: Step
    stages: list[Step]

    def encode(self, images: Tensor) -> Encoding:
        x = self.stem(images)
        maps = {}
        for number, stage in enumerate(self.stages, start=1):
            x = stage(x)  # [b, channels, side, side]
            if number in self.tapped_stages:
                maps[number] = x.flatten(2).mT.to(torch.float32, copy=True)  # the next stage may overwrite x
        return Encoding(x.mean((2, 3), dtype=torch.float32), maps)
