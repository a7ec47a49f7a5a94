"""From the names that users type to backbones."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from libfs.errors import LibfsError, unknown_name
from libfs.extractors.backbone import Backbone, Output, View
from libfs.extractors.catalog import BACKBONES, LIBRARIES, MEMBERS
from libfs.extractors.scratch_names import SCRATCH_VIEWS
from libfs.extractors.trained import LEARNER_FILE, learner_backbones
from libfs.extractors.weights import with_local_weights

BackboneNames = str | Backbone | Sequence[str | Backbone]


def describe(names: BackboneNames) -> tuple[Backbone, ...]:
    """Look up libraries, backbones, tagged timm names, `NAME=WEIGHTS_FILE` and learner files. Downloads nothing."""
    listed = [names] if isinstance(names, str | os.PathLike | Backbone) else list(names)
    backbones = tuple(dict.fromkeys(backbone for name in listed for backbone in _look_up(name)))
    if not backbones:
        raise LibfsError("no backbone was given.")
    seen = [backbone.name for backbone in backbones]
    if repeated := next((name for name in seen if seen.count(name) > 1), None):
        raise LibfsError(f"two different backbones are both named '{repeated}'. Give one of them.")
    return backbones


def _look_up(name: str | Backbone) -> tuple[Backbone, ...]:
    if isinstance(name, Backbone):
        return (name,)
    if name not in LIBRARIES and name not in BACKBONES and os.path.isfile(name):
        return _from_learner(name)
    name, has_file, file = str(name).partition("=")
    if name in LIBRARIES and not has_file:
        return LIBRARIES[name]
    if name in SCRATCH_VIEWS:
        raise LibfsError(f"{name} has no published weights. Train it with `libfs train`, and give the file.")
    backbone = MEMBERS.get(name) or _from_timm(name)
    if not has_file:
        return (backbone,)
    path = Path(file).expanduser()
    return (with_local_weights(replace(backbone, name=f"{name}={path.name}"), path),)


def _from_learner(path: str) -> tuple[Backbone, ...]:
    try:
        backbones = learner_backbones(path, *LEARNER_FILE.read(path))
    except LibfsError as error:
        raise LibfsError(f"{error} For plain weights, say which network they are for: resnet50={path}.") from error
    if backbones[0].is_pixels:
        raise LibfsError(f"the features of {path} depend on the support set, so it is no backbone. Use --learner.")
    return backbones


@cache
def _from_timm(name: str) -> Backbone:
    if known := next((b for b in BACKBONES.values() if b.architecture == name), None):
        return known

    import timm
    import torch

    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        error = unknown_name("backbone or library", name, [*LIBRARIES, *BACKBONES])
        raise LibfsError(f"{error} Tagged timm names, such as resnet50.a1_in1k, work too.")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if name not in tagged:
        raise LibfsError(f"'{name}' does not name exact timm weights. Tagged names: {', '.join(tagged) or 'none'}.")
    with torch.device("meta"):
        model = timm.create_model(name)
    config = timm.data.resolve_model_data_config(model)
    channels, height, size = config["input_size"]
    if channels != 3 or height != size:
        raise LibfsError(f"'{name}' takes {config['input_size']} inputs, but libfs needs square RGB ones.")
    view = View(
        size=size,
        resize=int(size / config["crop_pct"]),
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        crop_mode=config["crop_mode"],
    )
    width = getattr(model, "head_hidden_size", None) or model.num_features
    return Backbone(name, name, view, (Output(width, nonnegative=False),))
