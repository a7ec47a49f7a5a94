"""The full description of a library member: network, weights, view of the image, and outputs."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from libfs.blocks import Block

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# Raise this when a change to decoding, resizing or pooling changes features, so that no cache serves stale rows.
DECODING_RULES = 1
# The architecture that hands on its input, for learners whose features depend on the support set.
PIXELS = "pixels"


@dataclass(frozen=True)
class View:
    """How an image becomes a `size` x `size` input.

    The shorter side is scaled to `resize` and the centre is cropped. With `resize=None` the whole image
    is squashed to the square. `draft` lets large JPEGs decode at a reduced size.
    """

    size: int = 224
    resize: int | None = 256
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    draft: bool = True

    @property
    def draft_side(self) -> int | None:
        """The least side that a reduced JPEG keeps. The floor lets all usual views share one decode."""
        return 2 * max(256, self.resize or self.size) if self.draft else None


@dataclass(frozen=True)
class Output:
    """One block of a backbone: its pooled vector or, with a `stage`, a tap.

    A tap weighs the stage's places by a Gaussian `window` (its deviation as a share of the side) around each of
    `grid` x `grid` cells and, if `attended`, by the class token's attention. It then takes their `power` mean, or the
    covariance of `channels` projections of them. `weight` and `spread` are as in `Block`.
    """

    channels: int
    nonnegative: bool
    stage: int | None = None
    grid: int = 1
    weight: float = 1.0
    spread: float | None = None
    pooling: Literal["mean", "covariance"] = "mean"
    window: float | None = None
    attended: bool = False
    power: int = 1

    @property
    def width(self) -> int:
        return self.channels * self.grid**2 if self.pooling == "mean" else self.channels * (self.channels + 1) // 2

    @property
    def suffix(self) -> str:
        return "" if self.stage is None else f"/{self.pooling if self.grid == 1 else 'grid'}{self.stage}"


@dataclass(frozen=True)
class Backbone:
    """`architecture` is a tagged timm name or one of `scratch`. `digest` is the weights' SHA-256, once known.

    `weights` holds a local backbone's weights as safetensors bytes, so that they travel with any model or
    feature file. `storage` is float16 only where features are known to stay in its range.
    """

    name: str
    architecture: str
    view: View
    outputs: tuple[Output, ...]
    storage: str = "float32"
    digest: str = ""
    weights: bytes | None = field(default=None, compare=False, repr=False)

    @property
    def width(self) -> int:
        return sum(output.width for output in self.outputs)

    @property
    def is_pixels(self) -> bool:
        """Pixels enter neither the cache nor a feature file."""
        return self.architecture == PIXELS

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(
            Block(self.name + out.suffix, self.name, out.width, out.weight, out.nonnegative, out.spread)
            for out in self.outputs
        )

    @property
    def identity(self) -> str:
        """Equal for backbones whose features are interchangeable, whatever their precision or device."""
        outputs = [(o.stage, o.grid, o.channels, o.pooling, o.window, o.attended, o.power) for o in self.outputs]
        return _hash([self.architecture, self.digest, asdict(self.view), outputs])

    def without_draft(self) -> "Backbone":
        """Decoding large JPEGs at full size."""
        return replace(self, view=replace(self.view, draft=False))

    def fingerprint(self, precision: str) -> str:
        """Covers everything that changes the stored features."""
        return _hash([self.identity, precision, self.storage, self.view.draft_side, DECODING_RULES])

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "weights"}

    @classmethod
    def from_json(cls, data: dict[str, Any], weights: bytes | None = None) -> "Backbone":
        view = data["view"] | {key: tuple(data["view"][key]) for key in ("mean", "std")}
        outputs = tuple(Output(**output) for output in data["outputs"])
        return cls(data["name"], data["architecture"], View(**view), outputs, data["storage"], data["digest"], weights)


def blocks_of(backbones: Iterable[Backbone]) -> tuple[Block, ...]:
    return tuple(block for backbone in backbones for block in backbone.blocks)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
