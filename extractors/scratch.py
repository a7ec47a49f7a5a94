"""The networks that have no published weights, as Chen et al. (ICLR 2019) define them."""

from typing import Any

from timm.models.resnet import BasicBlock, ResNet
from torch import Tensor, nn

from libfs.extractors.backbone import PIXELS
from libfs.extractors.scratch_names import CONV_DEPTHS, MAP_SUFFIX, RESNET_STAGES

CHANNELS = 64


def conv_block(inputs: int, outputs: int, *, padding: int = 1, pool: bool = True) -> nn.Sequential:
    """Pooling commutes with the ReLU, and leaves it a quarter of the work."""
    pooling = nn.MaxPool2d(2) if pool else nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=padding), nn.BatchNorm2d(outputs), pooling, nn.ReLU())


def initialise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")


def to_rows(maps: Tensor) -> Tensor:
    """Maps [b, channels, h, w] to rows [b, h w channels], cell by cell as in a tap."""
    return maps.permute(0, 2, 3, 1).flatten(1)


def to_maps(rows: Tensor, grid: int) -> Tensor:
    return rows.unflatten(1, (grid, grid, -1)).permute(0, 3, 1, 2)


class ConvNet(nn.Module):
    """With `keep_map` only the first two blocks pool, and they do not pad: RelationNet's variant."""

    num_features = CHANNELS

    def __init__(self, depth: int, colours: int, keep_map: bool) -> None:
        super().__init__()
        self.colours = colours
        self.blocks = nn.Sequential(
            *(
                conv_block(
                    CHANNELS if i else colours,
                    CHANNELS,
                    padding=0 if keep_map and i < 2 else 1,
                    pool=i < (2 if keep_map else 4),
                )
                for i in range(depth)
            )
        )
        self.feature_info = [{"module": f"blocks.{i}"} for i in range(depth)]
        initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        return to_rows(self.blocks(images[:, : self.colours]))


class UnpooledResNet(ResNet):
    def forward(self, images: Tensor) -> Tensor:
        return to_rows(self.forward_features(images))


class Pixels(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return to_rows(images)


def build(architecture: str) -> Any:
    """A network with fresh random weights, or None if the architecture is not one of these."""
    name, keep_map = architecture.removesuffix(MAP_SUFFIX), architecture.endswith(MAP_SUFFIX)
    if name in CONV_DEPTHS:
        return ConvNet(CONV_DEPTHS[name], 1 if name == "conv4s" else 3, keep_map)
    if name in RESNET_STAGES:
        kind = UnpooledResNet if keep_map else ResNet
        return kind(BasicBlock, RESNET_STAGES[name], num_classes=0, zero_init_last=False)
    return Pixels() if architecture == PIXELS else None
