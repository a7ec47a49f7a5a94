"""The full description of a library member: network, weights, view of the image, and outputs."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from libfs.blocks import Block

if TYPE_CHECKING:
    from torch import nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# Raise this when a change to decoding, resizing or pooling changes features, so that no cache serves stale rows.
DECODING_RULES = 1
# The architecture that hands on its input, for learners whose features depend on the support set.
PIXELS = "pixels"
# These start the architecture of a transformers model, and of a user's own module.
HF_PREFIX = "hf:"
MODULE_PREFIX = "module:"
SIGLIP2_BASE = "google/siglip2-base-patch16-224"
# The architectures whose weights hold a text tower too, and what the names of their image tower start with.
IMAGE_TOWERS = {SIGLIP2_BASE: "vision_model."}

CropMode = Literal["center", "squash", "border"]


@dataclass(frozen=True)
class View:
    """How an image becomes a `size` x `size` input.

    The image is scaled to `resize`, and its centre is cropped. With `resize=None` the whole image is squashed to
    the square. `crop_mode` says what is scaled to `resize`, in timm's words: the shorter side ("center"), both sides
    ("squash"), or the longer side, with the rest padded in the mean colour ("border"). Where the margins cannot be
    equal, torchvision rounds the crop's corner to an even number, and transformers `rounds_down`. `bgr` reverses the
    channels. `draft` lets large JPEGs decode at a reduced size.
    """

    size: int = 224
    resize: int | None = 256
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    draft: bool = True
    crop_mode: CropMode = "center"
    rounds_down: bool = False
    bgr: bool = False

    @property
    def draft_side(self) -> int | None:
        """The least side that a reduced JPEG keeps. The floor lets all usual views share one decode."""
        return 2 * max(256, self.resize or self.size) if self.draft else None

    def to_json(self) -> dict[str, Any]:
        """The rare settings appear only where they are used, so that they enter no other view's identity."""
        data = asdict(self)
        for name in ("crop_mode", "rounds_down", "bgr"):
            if data[name] == getattr(View, name):
                del data[name]
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "View":
        return replace(cls(**data), mean=tuple(data["mean"]), std=tuple(data["std"]))


@dataclass(frozen=True)
class Output:
    """One block of a backbone: its pooled vector or, with a `stage`, a tap.

    A tap weighs the stage's places by a Gaussian `window` (its deviation as a share of the side) around each of
    `grid` x `grid` cells and, if `attended`, by the attention that the pooled vector pays them. It then takes their
    `power` mean, or the covariance of `channels` projections of them. `weight` and `spread` are as in `Block`.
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
        if self.pooling == "covariance":
            return self.channels * (self.channels + 1) // 2
        return self.channels * self.grid**2

    @property
    def suffix(self) -> str:
        """What follows the backbone's name in the block's name."""
        if self.stage is None:
            return ""
        kind = self.pooling if self.grid == 1 else "grid"
        return f"/{kind}{self.stage}"


@dataclass(frozen=True)
class Backbone:
    """A network with its weights, its view of the image and the blocks that are taken from it.

    Attributes
    ----------
    name : str
        What users call it.
    architecture : str
        A tagged timm name, one of `scratch`, a catalogued repository, `hf:OWNER/NAME`, or `module:` and the digest of
        what a user's module computes.
    view : View
        Its preprocessing.
    outputs : tuple of Output
        Its blocks, in column order.
    storage : str
        The type of stored features. It is float16 only where they are known to stay in its range.
    allows_int8 : bool
        Whether its large products may run in 8-bit integers, which changes its features a little.
    digest : str
        The SHA-256 of its weights, once it is pinned to them.
    weights : bytes or None
        Local weights as safetensors, so that they travel with any model or feature file.
    weights_file : str
        The local file that they came from, where it holds a text tower that does not travel.
    config : str
        A transformers model's configuration, as JSON.
    revision : str
        The commit of the Hugging Face repository to ask for.
    tensors_digest : str
        A digest of the tensors alone, by which they are recognised in a file that was saved again.
    module : torch.nn.Module or None
        A private copy of a user's module. No file holds it.
    sample : tuple of float
        Some of that module's features for a fixed image, by which it is recognised under another torch.
    """

    name: str
    architecture: str
    view: View
    outputs: tuple[Output, ...]
    storage: str = "float32"
    digest: str = ""
    allows_int8: bool = field(default=False, compare=False, repr=False)
    weights: bytes | None = field(default=None, compare=False, repr=False)
    weights_file: str = field(default="", compare=False, repr=False)
    config: str = field(default="", repr=False)
    revision: str = field(default="", compare=False, repr=False)
    tensors_digest: str = field(default="", compare=False, repr=False)
    module: "nn.Module | None" = field(default=None, compare=False, repr=False)
    sample: tuple[float, ...] = field(default=(), compare=False, repr=False)

    @property
    def width(self) -> int:
        return sum(output.width for output in self.outputs)

    @property
    def is_pixels(self) -> bool:
        """Pixels enter neither the cache nor a feature file."""
        return self.architecture == PIXELS

    @property
    def is_hf(self) -> bool:
        """Whether transformers runs it."""
        return self.architecture.startswith(HF_PREFIX)

    @property
    def is_module(self) -> bool:
        """Whether it is a user's own module, attached or not."""
        return self.architecture.startswith(MODULE_PREFIX)

    @property
    def is_on_hub(self) -> bool:
        """Whether its weights are found in the Hugging Face cache, and downloaded to there."""
        return self.weights is None and not self.is_module and not self.is_pixels

    @property
    def tapped_stages(self) -> list[int]:
        """The stages whose maps its taps pool, in order."""
        return sorted({output.stage for output in self.outputs if output.stage is not None})

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(
            Block(
                self.name + output.suffix,
                self.name,
                output.width,
                output.weight,
                output.nonnegative,
                output.spread,
                matches_text=output.stage is None and self.architecture in IMAGE_TOWERS,
            )
            for output in self.outputs
        )

    @property
    def identity(self) -> str:
        """Equal for backbones whose features are interchangeable, whatever their precision or device."""
        outputs = [
            (output.stage, output.grid, output.channels, output.pooling, output.window, output.attended, output.power)
            for output in self.outputs
        ]
        parts: list[Any] = [self.architecture, self.digest, self.view.to_json(), outputs]
        if self.config:
            parts.append(self.config)
        return _hash(parts)

    def without_draft(self) -> "Backbone":
        """Decoding large JPEGs at full size."""
        return replace(self, view=replace(self.view, draft=False))

    def precision_under(self, precision: str) -> str:
        """The precision that it runs in when its library is asked for this one."""
        return "float32" if precision == "int8" and not self.allows_int8 else precision

    def fingerprint(self, precision: str) -> str:
        """Covers everything that changes the stored features."""
        used = self.precision_under(precision)
        return _hash([self.identity, used, self.storage, self.view.draft_side, DECODING_RULES])

    def to_json(self) -> dict[str, Any]:
        """Everything but the weights and the module."""
        data: dict[str, Any] = {
            "name": self.name,
            "architecture": self.architecture,
            "view": self.view.to_json(),
            "outputs": [asdict(output) for output in self.outputs],
            "storage": self.storage,
            "digest": self.digest,
        }
        for name in ("weights_file", "config", "revision", "tensors_digest", "sample", "allows_int8"):
            if value := getattr(self, name):
                data[name] = value
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any], weights: bytes | None = None) -> "Backbone":
        return cls(
            name=data["name"],
            architecture=data["architecture"],
            view=View.from_json(data["view"]),
            outputs=tuple(Output(**output) for output in data["outputs"]),
            storage=data["storage"],
            digest=data["digest"],
            allows_int8=data.get("allows_int8", False),
            weights=weights,
            weights_file=data.get("weights_file", ""),
            config=data.get("config", ""),
            revision=data.get("revision", ""),
            tensors_digest=data.get("tensors_digest", ""),
            sample=tuple(data.get("sample", ())),
        )


def blocks_of(backbones: Iterable[Backbone]) -> tuple[Block, ...]:
    """The blocks of these backbones' joined features, in column order."""
    return tuple(block for backbone in backbones for block in backbone.blocks)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
