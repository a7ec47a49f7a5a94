"""`libfs.train`: from sources of base classes to a learner."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch

from libfs._support.outputs import check_output
from libfs._support.progress import Progress
from libfs.data.inputs import Source
from libfs.data.tally import Tally
from libfs.episodes.data import head_device
from libfs.episodes.samplers import Classes
from libfs.episodes.selection import ClassNames
from libfs.errors import LibfsWarning
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import choose_precision
from libfs.extractors.naming import BackboneNames
from libfs.extractors.trained import LEARNER_FILE, mark_of, marks_in
from libfs.features.passes import Settings
from libfs.training import examples, loop, networks
from libfs.training.batches import Batches, PretrainingBatches
from libfs.training.checkpoint import Checkpoint, checkpoint_path
from libfs.training.examples import FeaturePool, ImagePool, Pool, classes_of
from libfs.training.learner import Learner
from libfs.training.memory import reusing_memory
from libfs.training.model import Model
from libfs.training.recipe import Recipe, check_request, choose_stages, make_recipe, rotates
from libfs.training.splits import Sources, split
from libfs.training.validation import validation_sampler


def train(
    sources: Sources,
    method: str,
    backbone: BackboneNames | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    classes: ClassNames | None = None,
    val_classes: ClassNames | None = None,
    val_sources: Sources | None = None,
    on_check: loop.Watcher | None = None,
    tally: Tally | None = None,
    **options: Any,
) -> Learner:
    """Train a method of `libfs.training.catalog.METHODS` on base classes.

    backbone     A network from scratch (conv4, conv6, conv4s, resnet10, resnet18-scratch, resnet34-scratch), or any
                 library member. Default: conv4, resnet18 for CNAPS, or a feature file's own backbones.
    output       The learner file. With it the run keeps a checkpoint, and resumes from one that it finds.
    val_classes  Classes of `val_sources`, or else of `sources`, on which the best model is selected.
    on_check     Called with each new point of the learning curve.
    options      Fields of `Recipe`, the method's own options, `epochs`, the input's `size` and `crop`, and the
                 `device`, `precision`, `cache` and `progress` of `FeatureExtractor`. None leaves the default.

    >>> learner = train("omniglot/", "protonet", "conv4s", classes="base.txt", episodes=4000, output="proto.learner")
    >>> libfs.benchmark("omniglot/", learner=learner, classes="novel.txt").accuracy
    """
    asked = {key: value for key, value in options.items() if value is not None}
    settings = Settings(**{field.name: asked.pop(field.name) for field in fields(Settings) if field.name in asked})
    asked |= {"batch_size": settings.batch_size} if settings.batch_size is not None else {}
    check_request(method, asked)
    if output is not None:
        check_output(output, LEARNER_FILE.output_kind)
    device = head_device(settings.device)
    precision = choose_precision(settings.precision, device)
    training, validation = split(sources, classes, val_sources, val_classes)
    start = networks.choose_start(backbone, method, training, asked.get("size"), asked.get("crop"))
    stages = choose_stages(method, asked, start, any(source.stored for source in (*training, *validation)))

    def plan(base: Sequence[Source | Pool], novel: Sequence[Source | Pool]) -> Model:
        """The model for these examples, unless they cannot fill its episodes."""
        groups = [classes_of(own.labels, rotates(asked, start[0], stages)) for own in base]
        recipe = make_recipe(method, asked, start[0], stages, groups)
        for own in novel:
            validation_sampler(recipe, Classes(own.labels))
        loop.seed_torch(device, recipe.seed)
        outputs = sum(len(own.names) for own in groups) if recipe.kind == "pretraining" else recipe.ways
        return Model(recipe, start, outputs)

    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        model = plan(training, validation)
        base, novel = _load(stack, training, validation, model, settings, device, tally)
        if sum(len(pool.labels) for pool in (*base, *novel)) < sum(len(s.labels) for s in (*training, *validation)):
            model = plan(base, novel)
        recipe, model.method.precision = model.recipe, getattr(torch, precision)
        record = asdict(recipe) | {"backbones": [backbone.name for backbone in start], "size": start[0].view.size}
        run, checkpoint = loop.begin(networks.channels_last(model, device), device), None
        if output is not None and not Path(output).is_char_device():
            checkpoint = Checkpoint(checkpoint_path(Path(output)), _identity(recipe, start, base, novel))
            if checkpoint.path.exists():
                checkpoint.restore(run)
                warnings.warn(f"resuming from {checkpoint.path}, at episode {run.done:,}.", LibfsWarning, stacklevel=2)
        batches, unit = (PretrainingBatches, "batches") if recipe.kind == "pretraining" else (Batches, "episodes")
        if device.type == "cpu":
            stack.enter_context(reusing_memory())
        with Progress("Training", recipe.episodes, unit, settings.progress) as progress:
            loop.finish(run, batches(base, recipe), novel, checkpoint, progress, on_check)

    seen = marks_in(start) | {mark_of(key) for pool in base for key in pool.keys}
    record |= {"precision": precision, "selected": run.best_check or run.history[-1]}
    name = Path(output).name if output else method
    learner = Learner(name, model.export_backbones(seen), model.export_head(), record, run.history, seen)
    if output is not None:
        learner.save(output)
    if checkpoint is not None:
        checkpoint.path.unlink(missing_ok=True)
    return learner


def _load(
    stack: ExitStack,
    training: list[Source],
    validation: list[Source],
    model: Model,
    settings: Settings,
    device: torch.device,
    tally: Tally | None,
) -> tuple[list[Pool], list[Pool]]:
    threads, images = torch.get_num_threads(), sum(len(source.images) for source in (*training, *validation))
    workers = stack.enter_context(ThreadPoolExecutor(threads, "libfs")) if threads > 1 else None

    def load(source: Source, augmented: bool) -> Pool:
        if model.recipe.stages == 0:
            return FeaturePool(source, model.start, settings, device, tally)
        pool = ImagePool(networks.pixels_for(model.start[0]), augmented, settings, device, workers)
        return pool.read(source, examples.DECODED_BYTES * len(source.images) // images, tally)

    base, novel = [load(own, model.recipe.augment) for own in training], [load(own, False) for own in validation]
    if shared := {key for pool in base for key in pool.keys} & {key for pool in novel for key in pool.keys}:
        warnings.warn(f"{len(shared):,} validation images are also training images.", LibfsWarning, stacklevel=3)
    return base, novel


def _identity(recipe: Recipe, start: Sequence[Backbone], base: list[Pool], novel: list[Pool]) -> dict[str, Any]:
    def digest(group: list[Pool]) -> list[str]:
        return [hashlib.sha256(b"".join(pool.keys) + ascii(pool.labels).encode()).hexdigest() for pool in group]

    data = {"training images": digest(base), "validation images": digest(novel)}
    return asdict(recipe) | data | {"backbone": [backbone.identity for backbone in start]}
