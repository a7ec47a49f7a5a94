"""From the names that users type to backbones."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from libfs.errors import LibfsError, unknown_name
from libfs.extractors.backbone import HF_PREFIX, Backbone
from libfs.extractors.catalog import BACKBONES, LIBRARIES, MEMBERS
from libfs.extractors.module import Module
from libfs.extractors.scratch_names import SCRATCH_VIEWS
from libfs.extractors.tap_rule import TAPS_SUFFIX, with_taps
from libfs.extractors.trained import LEARNER_FILE, learner_backbones
from libfs.extractors.weights import with_local_weights

BackboneName = str | Backbone | Module
BackboneNames = BackboneName | Sequence[BackboneName]

# timm's repositories are named by its tagged names, and have no settings for transformers.
_TIMM_ON_HUB = f"{HF_PREFIX}timm/"


def describe(names: BackboneNames) -> tuple[Backbone, ...]:
    """Look backbones up. No weights are downloaded, only the settings of an `hf:` model.

    Parameters
    ----------
    names : str, Module, Backbone, or a list of them
        A name is a library, a short name, a tagged timm name, `hf:OWNER/NAME` or a file from `libfs train`.
        `NAME+taps` adds taps, and `NAME=FILE` or `NAME+taps=FILE` takes the weights from a local file.

    Returns
    -------
    tuple of Backbone
        In the order given, without repeats.
    """
    is_list = isinstance(names, Iterable) and not isinstance(names, str | Mapping) and not callable(names)
    listed = list(names) if is_list else [names]  # type: ignore[arg-type]
    backbones = tuple(dict.fromkeys(backbone for name in listed for backbone in _look_up(name)))
    if not backbones:
        raise LibfsError("no backbone was given.")
    name, count = Counter(backbone.name for backbone in backbones).most_common(1)[0]
    if count > 1:
        raise LibfsError(f"two different backbones are both named '{name}'. Give one of them.")
    return backbones


def _look_up(name: object) -> tuple[Backbone, ...]:
    if isinstance(name, Backbone):
        return (name,)
    if isinstance(name, Module):
        return (_from_module(name),)
    if isinstance(name, str | os.PathLike):
        return _from_text(os.fspath(name))
    raise LibfsError(
        f"a backbone is given by its name, not as {type(name).__name__}. "
        "For a torch.nn.Module of your own, give libfs.Module(network, size=224)."
    )


def _from_text(text: str) -> tuple[Backbone, ...]:
    if text in LIBRARIES:
        return LIBRARIES[text]
    if text not in BACKBONES and os.path.isfile(text):
        return _from_learner(text)
    if text.endswith(TAPS_SUFFIX):
        return tuple(with_taps(backbone) for backbone in _from_text(text.removesuffix(TAPS_SUFFIX)))
    name, has_file, file = text.partition("=")
    backbone = _from_name(name.removesuffix(TAPS_SUFFIX))
    if has_file:
        path = Path(file).expanduser()
        backbone = with_local_weights(replace(backbone, name=f"{name.removesuffix(TAPS_SUFFIX)}={path.name}"), path)
    return (with_taps(backbone) if name.endswith(TAPS_SUFFIX) else backbone,)


def _from_name(name: str) -> Backbone:
    if name in MEMBERS:
        return MEMBERS[name]
    if name in SCRATCH_VIEWS:
        raise LibfsError(f"{name} has no published weights. Train it with `libfs train`, and give the file.")
    if name.startswith(HF_PREFIX) and not name.startswith(_TIMM_ON_HUB):
        from libfs.extractors.general.hf_naming import describe_hf

        return describe_hf(name)
    return _from_timm(name.removeprefix(_TIMM_ON_HUB))


@cache
def _from_timm(name: str) -> Backbone:
    for backbone in BACKBONES.values():
        if backbone.architecture == name:
            return backbone

    import timm

    from libfs.extractors.general.timm_encoder import describe_timm

    if "/" in name or not timm.is_model(name.partition(".")[0]):
        error = unknown_name("backbone or library", name, [*LIBRARIES, *BACKBONES])
        raise LibfsError(f"{error} Tagged timm names, such as resnet50.a1_in1k, work too, and so does hf:OWNER/NAME.")
    return describe_timm(name)


def _from_module(module: Module) -> Backbone:
    from libfs.extractors.general.module_encoder import describe_module

    backbone = describe_module(module.network, module.view)
    return with_taps(backbone) if module.taps else backbone


def _from_learner(path: str) -> tuple[Backbone, ...]:
    try:
        backbones = learner_backbones(path, *LEARNER_FILE.read(path))
    except LibfsError as error:
        raise LibfsError(f"{error} For plain weights, say which network they are for: resnet50={path}.") from error
    if backbones[0].is_pixels:
        raise LibfsError(f"the features of {path} depend on the support set, so it is no backbone. Use --learner.")
    return backbones
