"""Every setting of a training run, with the papers' values as defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_type_hints

from libfs.episodes.samplers import Classes, FixedSampler
from libfs.errors import LibfsError, unknown_name
from libfs.extractors.backbone import Backbone
from libfs.heads.parameters import Count, NonNegative, Positive, PositiveCount, expectation_missed
from libfs.training.catalog import METHODS, is_cnaps, is_maml, method_entry

_OPTION_KINDS: dict[type, Any] = {bool: bool, int: PositiveCount, float: Positive}


@dataclass(frozen=True)
class Recipe:
    """For a pre-training method, an "episode" is a batch of `batch_size` images.

    `stages` is how many of the backbone's last stages learn: 0 for none, and None for the whole of it.
    They learn at `backbone_share` of the learning rate. `options` are the method's own.
    """

    method: str
    ways: PositiveCount
    shots: PositiveCount
    queries: PositiveCount
    episodes: PositiveCount
    episodes_per_update: PositiveCount
    batch_size: PositiveCount
    optimiser: Literal["adam", "sgd"]
    learning_rate: Positive
    backbone_share: Positive
    halve_every: PositiveCount | None
    stages: Count | None
    augment: bool
    rotate: bool
    check_every: PositiveCount
    val_episodes: PositiveCount
    seed: Count
    options: dict[str, Any]

    @property
    def kind(self) -> str:
        return METHODS[self.method].kind


def check_request(method: str, asked: dict[str, Any]) -> None:
    """Refuse an unknown method, a setting that it lacks, or a value of the wrong kind."""
    kinds = get_type_hints(Recipe, include_extras=True) | {"epochs": Positive, "size": PositiveCount, "crop": bool}
    del kinds["method"], kinds["options"]
    kinds |= {key: _OPTION_KINDS[type(value)] for key, value in method_entry(method).options.items()}
    for key, value in asked.items():
        if key not in kinds:
            raise unknown_name(f"{method} setting", key, kinds)
        if expected := expectation_missed(value, NonNegative if key == "contrast_weight" else kinds[key]):
            raise LibfsError(f"{key} must be {expected}, not {value!r}.")
    if "epochs" in asked and (METHODS[method].kind != "pretraining" or "episodes" in asked):
        raise LibfsError("--epochs is for baseline and baseline++, in place of --episodes.")


def choose_stages(method: str, asked: dict[str, Any], start: Sequence[Backbone], stored: bool) -> int | None:
    """`stored` says that a source is a feature file, on which the backbone cannot learn."""
    stages, name = asked.get("stages", 0 if stored else None), start[0].name
    if stored and (stages != 0 or not METHODS[method].learns_on_frozen):
        raise LibfsError(f"to train {method} this way needs pixels, but a feature file has none. Give the images.")
    if not start[0].digest and (stages is not None or is_cnaps(method)):
        raise LibfsError(f"{name} starts from random weights, so none of it can stay frozen. Use a trained backbone.")
    if is_cnaps(method) and stages is not None:
        raise LibfsError("CNAPS decides for itself what stays frozen. Leave out --stages.")
    if stages == 0 and not METHODS[method].learns_on_frozen:
        able = ", ".join(name for name, entry in METHODS.items() if entry.learns_on_frozen)
        raise LibfsError(f"{method} has nothing to learn on a frozen backbone. Raise --stages, or choose from: {able}.")
    if stages == 0 and (asked.get("augment") or asked.get("rotate")):
        raise LibfsError("a frozen backbone trains from cached features, which cannot be augmented or rotated.")
    if stages != 0 and len(start) > 1:
        raise LibfsError(f"{len(start)} backbones were given, but one trains at a time. Give one, or use --stages 0.")
    return stages


def rotates(asked: dict[str, Any], start: Backbone, stages: int | None) -> bool:
    return asked.get("rotate", _is_omniglot(start) and stages != 0)


def make_recipe(
    method: str, asked: dict[str, Any], start: Backbone, stages: int | None, sources: Sequence[Classes]
) -> Recipe:
    """The request, completed by defaults and checked against each source's classes."""
    ways, shots = asked.get("ways", 5), asked.get("shots", 1)
    spare = max(1, min(int(classes.sizes.min()) for classes in sources) - shots)
    values: dict[str, Any] = {
        "ways": ways,
        "shots": shots,
        "queries": min(10 if is_cnaps(method) else 16, max(1, 80 // ways), spare),
        "episodes": 60_000 if shots == 1 else 40_000,
        "episodes_per_update": 1,
        "batch_size": 16,
        "optimiser": "adam",
        "learning_rate": 1e-3,
        "backbone_share": 0.1 if start.digest else 1.0,
        "halve_every": None,
        "stages": stages,
        "augment": not _is_omniglot(start) and stages != 0,
        "rotate": rotates(asked, start, stages),
        "check_every": 100,
        "val_episodes": 100,
        "seed": 0,
        **METHODS[method].options,
    }
    values |= _method_defaults(method, values, asked, start, sources) | asked
    if METHODS[method].kind != "pretraining":
        for classes in sources:
            FixedSampler(ways, shots, values["queries"]).check(classes)
    values |= {"method": method, "options": {key: values[key] for key in METHODS[method].options}}
    return Recipe(**{field.name: values[field.name] for field in fields(Recipe)})


def _method_defaults(
    method: str, usual: dict[str, Any], asked: dict[str, Any], start: Backbone, sources: Sequence[Classes]
) -> dict[str, Any]:
    values, omniglot = usual | asked, _is_omniglot(start)
    if METHODS[method].kind == "pretraining":
        per_epoch = max(1, sum(len(classes.rows) for classes in sources) // values["batch_size"])
        episodes = max(1, round(values.get("epochs", 5 if omniglot else 400) * per_epoch))
        many = sum(len(classes.names) for classes in sources) > 200
        return {"episodes": episodes, "check_every": per_epoch, "scale": 10.0 if many else 2.0}
    if is_maml(method):
        per_update = asked.get("episodes_per_update", 32 if omniglot else 4)
        inner = {"inner_steps": 1, "inner_rate": 0.1} if omniglot else {}
        lengths = {"episodes": values["episodes"] * per_update, "check_every": 100 * per_update}
        return {"episodes_per_update": per_update, **lengths, **inner}
    if is_cnaps(method):
        lengths = {"episodes": 20_000, "check_every": 1000, "val_episodes": 200}
        return {"episodes_per_update": 16, "learning_rate": 5e-4, **lengths}
    if method == "feat":
        contrast = {} if values["shots"] == 1 else {"contrast_weight": 0.1, "contrast_temperature": 32.0}
        # The paper's SGD only refines a pretrained backbone. It is too gentle for one from scratch.
        schedule = {"optimiser": "sgd", "learning_rate": 2e-3, "episodes": 20_000, "halve_every": 4000}
        return {**contrast, **(schedule if start.digest else {})}
    return {}


def _is_omniglot(start: Backbone) -> bool:
    return start.architecture.startswith("conv4s")
