"""A user's own `torch.nn.Module`. Only copies of it are ever run."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from libfs._support.forks import ForkSafeLock
from libfs.errors import LibfsError
from libfs.extractors.backbone import MODULE_PREFIX, Backbone, Output, View
from libfs.extractors.devices import Target
from libfs.extractors.encoder import Encoder, Encoding
from libfs.extractors.general.blank import SeparateGenerator
from libfs.extractors.general.module_stages import find_stages, recording
from libfs.extractors.general.module_trace import Trace, weights_digest
from libfs.extractors.general.outputs import main_tensor, maps_of, pooled_vector

_SAMPLE_LENGTH = 16
# Two float32 runs of one network differ by less than this share of their length.
_ROUNDING = 1e-3
# A module may keep results in its attributes, so two threads must not run it at once.
_RUNNING = ForkSafeLock()


class ModuleEncoder(Encoder):
    def __init__(self, backbone: Backbone, target: Target) -> None:
        super().__init__(backbone, target)
        if backbone.module is None:
            raise LibfsError(
                f"these images need {backbone.name}, a module of your own, whose code no file holds. "
                "Give it again, in Python: libfs.load(path, modules=[network])."
            )
        self.network = copy.deepcopy(backbone.module)
        self.stages = _numbered_stages(self.network, backbone.view) if self.tapped_stages else {}
        self.network.to(target.device)

    def encode(self, images: Tensor) -> Encoding:
        tapped = {stage: self.stages[stage] for stage in self.tapped_stages}
        with self.target.autocast():
            return _encode(self.network, images, tapped, len(self.stages))


def describe_module(original: nn.Module, view: View) -> Backbone:
    """A pinned backbone that holds a float32 copy of the module as it is now, on the CPU and in eval mode."""
    title = type(original).__name__
    try:
        network = _private_copy(original)
        digest = weights_digest(network)
        structure, pooled = _try_out(network, _trial_images(view), original)
    except Exception as error:  # a user's code may fail in any way
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise LibfsError(
            f"the module {title} cannot be a backbone: {reason}. It must be one that `copy.deepcopy` can copy, and "
            f"take images [b, 3, {view.size}, {view.size}] to their features. Check `size`."
        ) from error
    output = Output(pooled.shape[1], nonnegative=False)
    backbone = Backbone("", MODULE_PREFIX + structure, view, (output,), digest=digest, module=network)
    return replace(backbone, name=f"{title}-{backbone.identity[:8]}", sample=_sample_of(pooled))


@torch.no_grad()
def module_shapes(backbone: Backbone) -> Encoding:
    """The shapes of everything that the module offers."""
    assert backbone.module is not None
    stages = _numbered_stages(backbone.module, backbone.view)
    return _encode(backbone.module, _trial_images(backbone.view), stages, len(stages))


def computes_the_same(first: Backbone, second: Backbone) -> bool:
    """Whether two modules with equal weights give equal features. Another torch may get there by other calls."""
    return first.architecture == second.architecture or _are_close(np.array(first.sample), np.array(second.sample))


def _private_copy(original: nn.Module) -> nn.Module:
    network = copy.deepcopy(original).to("cpu").float().eval()
    for parameter in network.parameters():
        parameter.requires_grad_(False).grad = None
    return network


@torch.no_grad()
def _try_out(network: nn.Module, images: Tensor, original: nn.Module) -> tuple[str, Tensor]:
    """The digest of what the network does, and its features for the images."""
    inputs = images.clone()
    with _RUNNING, SeparateGenerator(), Trace(network, inputs, original) as trace:
        output = network(inputs)
    trace.add(main_tensor(output))
    pooled = pooled_vector(output, len(images))
    if not pooled.isfinite().all():
        raise LibfsError("its features are not finite")
    alone = _encode(network, images[:1].clone(), {}, 0).pooled
    if alone.shape != pooled[:1].shape or not _are_close(alone.numpy(), pooled[:1].numpy()):
        raise LibfsError("even in eval mode, an image's features depend on chance or on the rest of its batch")
    return trace.digest.hexdigest()[:32], pooled


def _encode(network: nn.Module, images: Tensor, stages: Mapping[int, str], last_stage: int) -> Encoding:
    with _RUNNING, recording(network, stages.values()) as outputs:
        output = network(images.contiguous())  # `view` fails on channels that are last in memory
        pooled = pooled_vector(output, len(images)).clone()
    by_name = dict(outputs)
    maps = maps_of({stage: by_name[name] for stage, name in stages.items()}, last_stage, main_tensor(output))
    return Encoding(pooled, maps)


def _numbered_stages(network: nn.Module, view: View) -> dict[int, str]:
    with _RUNNING:
        return dict(enumerate(find_stages(network, _trial_images(view)), start=1))


def _trial_images(view: View) -> Tensor:
    """Stored samples depend on these, hence NumPy's frozen generator. The second differs in its statistics too."""
    images = np.random.RandomState(0).standard_normal((2, 3, view.size, view.size))
    images[1] = images[1] / 2 + 1
    return torch.from_numpy(images).float()


def _sample_of(pooled: Tensor) -> tuple[float, ...]:
    """A few fixed projections, in which every feature has a part."""
    directions = np.random.RandomState(0).standard_normal((pooled.numel(), _SAMPLE_LENGTH))
    return tuple((pooled.flatten().numpy() @ directions).tolist())


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.linalg.norm(first - second) <= _ROUNDING * np.linalg.norm(first))
