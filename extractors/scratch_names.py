"""The names and views of the networks that train from scratch. This module imports no torch."""

from libfs.extractors.backbone import View

CONV_DEPTHS = {"conv4": 4, "conv6": 6, "conv4s": 4}
RESNET_STAGES = {"resnet10": (1, 1, 1, 1), "resnet18-scratch": (2, 2, 2, 2), "resnet34-scratch": (3, 4, 6, 3)}
# Ends the name of the variant that keeps a large feature map, for RelationNet.
MAP_SUFFIX = "-map"

SCRATCH_VIEWS = {
    "conv4": View(84, 96),
    "conv6": View(84, 96),
    # The negative deviation inverts the image, so that white paper equals the convolutions' zero padding.
    "conv4s": View(28, None, mean=(1.0, 1.0, 1.0), std=(-1.0, -1.0, -1.0)),
    **dict.fromkeys(RESNET_STAGES, View(224, 257)),
}
