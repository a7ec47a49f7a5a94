"""A user's own network as a backbone, and giving it back to a model file."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

from libfs.errors import LibfsError
from libfs.extractors.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, View

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    """A `torch.nn.Module` of your own, to give wherever a backbone's name goes.

    libfs runs a copy in eval mode, and never changes yours. Each `fit` or `transform` takes a new copy, so it sees
    later training. Features are cached by the module's weights and by what it computes with them. A model file holds
    no code, so give the module again on loading: `libfs.load("my.model", modules=[network])`.

    Parameters
    ----------
    network : torch.nn.Module
        It takes normalised images [b, 3, size, size], and should have no classifier on top. It may return vectors
        [b, d]; maps, which are averaged; tokens [b, n, d], of which the class token or else the mean is taken; or a
        tuple, dict or `ModelOutput` of those.
    size : int, default 224
        The whole image is squashed to this side, with a bilinear filter.
    mean, std : float or three floats, default ImageNet's
        They normalise red, green and blue, which run from 0 to 1.
    taps : bool, default False
        Whether to pool its inner maps too, as `+taps` does for a named backbone.

    Examples
    --------
    >>> import libfs
    >>> from PIL import Image
    >>> from torch import nn
    >>> network = nn.Sequential(nn.Conv2d(3, 24, 5, stride=4), nn.ReLU())
    >>> extractor = libfs.FeatureExtractor(libfs.Module(network, size=32), cache=False)
    >>> extractor.transform([Image.new("RGB", (80, 60), "red")]).shape
    (1, 24)
    """

    network: "nn.Module"
    size: int = 224
    mean: float | Sequence[float] = IMAGENET_MEAN
    std: float | Sequence[float] = IMAGENET_STD
    _: KW_ONLY
    taps: bool = False

    def __post_init__(self) -> None:
        _check_is_module(self.network)
        if not isinstance(self.size, Integral) or self.size < 1:
            raise LibfsError(f"size must be the input's side in pixels, such as 224, not {self.size!r}.")
        if 0 in self.view.std:
            raise LibfsError(f"std divides the pixels, so it cannot be {self.std!r}.")

    @property
    def view(self) -> View:
        """Its preprocessing."""
        return View(int(self.size), None, mean=_per_channel("mean", self.mean), std=_per_channel("std", self.std))

    def __repr__(self) -> str:
        return f"Module({type(self.network).__name__}, size={self.size}, taps={self.taps})"

    def __sklearn_clone__(self) -> Self:
        """Nothing changes the network, so an estimator's clones can share it."""
        return self


def attach_modules(backbones: Iterable[Backbone], modules: Any) -> tuple[Backbone, ...]:
    """Give stored backbones their modules again, which no file holds.

    Parameters
    ----------
    backbones : iterable of Backbone
        As read from a model or feature file. Those that need no module pass through.
    modules : torch.nn.Module, Module, or a list of them
        In any order. Each backbone takes the one that has its weights, and keeps its own preprocessing.

    Returns
    -------
    tuple of Backbone
        The same backbones, with the same identities, ready to run.

    Raises
    ------
    LibfsError
        If no module has a backbone's weights, or if the one that has computes something else with them.
    """
    listed = modules if isinstance(modules, list | tuple) else [modules]
    networks = [module.network if isinstance(module, Module) else module for module in listed]
    for network in networks:
        _check_is_module(network)
    return tuple(
        _attached(backbone, networks) if backbone.is_module and backbone.module is None else backbone
        for backbone in backbones
    )


def _attached(stored: Backbone, networks: Sequence["nn.Module"]) -> Backbone:
    from libfs.extractors.general.module_encoder import computes_the_same, describe_module
    from libfs.extractors.general.module_trace import weights_digest
    from libfs.extractors.tap_rule import with_taps

    same_weights = [network for network in networks if weights_digest(network) == stored.digest]
    if not same_weights:
        problem = "No given module has its weights" if networks else "No file holds its code"
        raise LibfsError(
            f"this file was made with a module of your own, {stored.name}. {problem}. Give it with the weights that "
            "it had then, as in libfs.load(path, modules=[network]), or fit again."
        )
    for network in same_weights:
        given = describe_module(network, stored.view)
        if stored.tapped_stages:
            given = with_taps(given)
        if given.outputs == stored.outputs and computes_the_same(stored, given):
            return replace(stored, module=given.module)
    raise LibfsError(
        f"the given module has the weights of {stored.name}, but computes other features with them. "
        "Give the module as it was, or fit again."
    )


def _check_is_module(network: object) -> None:
    from torch import nn

    if not isinstance(network, nn.Module):
        raise LibfsError(f"a module must be a torch.nn.Module, not {type(network).__name__}.")


def _per_channel(name: str, values: Any) -> tuple[float, ...]:
    import numpy as np

    try:
        channels = np.broadcast_to(np.asarray(values, float).ravel(), 3)
        return tuple(np.asarray_chkfinite(channels).tolist())
    except (TypeError, ValueError) as error:
        raise LibfsError(f"{name} must be one number, or one each for red, green and blue, not {values!r}.") from error
