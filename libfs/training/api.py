"""`libfs.train`: from sources of base classes to a learner."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from libfs._support.outputs import check_output
from libfs._support.progress import Progress
from libfs._support.torch_settings import full_float32, private_random_state
from libfs.data.table import ImageTable
from libfs.data.tally import Tally
from libfs.episodes.labelled import head_device
from libfs.episodes.samplers import Classes
from libfs.episodes.selection import ClassNames
from libfs.errors import LibfsWarning
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import choose_precision
from libfs.extractors.naming import BackboneNames
from libfs.extractors.trained import LEARNER_FILE, mark_of, marks_in
from libfs.features.planning import with_latest_labels, with_ranges
from libfs.features.settings import SETTING_NAMES, Settings
from libfs.training import examples, loop, networks
from libfs.training.batches import Batches, PretrainingBatches
from libfs.training.checkpoint import Checkpoint, checkpoint_path
from libfs.training.examples import FeaturePool, ImagePool, Pool, classes_of
from libfs.training.learner import Learner
from libfs.training.memory import reusing_memory
from libfs.training.model import Model
from libfs.training.recipe import Recipe, check_request, choose_stages, make_recipe, rotates
from libfs.training.splits import split
from libfs.training.validation import validation_sampler


def train(
    sources: Any,
    method: str,
    backbone: BackboneNames | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    classes: ClassNames | None = None,
    val_classes: ClassNames | None = None,
    val_sources: Any = None,
    on_check: loop.Watcher | None = None,
    tally: Tally | None = None,
    **settings: Any,
) -> Learner:
    """Train a backbone or a meta-learner on base classes.

    Parameters
    ----------
    sources
        Labelled images, in any form that `libfs.read_source` takes. A list of folders or files is several data
        sets, and each episode comes from one of them.
    method : str
        "baseline", "baseline++", "protonet", "ridge", "matching", "feat", "relation", "relation-mse", "maml",
        "maml-first-order", "simple-cnaps" or "transductive-cnaps".
    backbone : str, optional
        A network from scratch (conv4, conv6, conv4s, resnet10, resnet18-scratch, resnet34-scratch), or any
        pretrained one. The default is conv4, resnet18 for CNAPS, or a feature file's own backbones.
    output : path, optional
        The learner file. With it the run keeps a checkpoint, and resumes from one that it finds.
    classes : list or path, optional
        The classes, or parent folders of classes, to train on, or a text file of them.
    val_classes : list or path, optional
        Classes of `val_sources`, or else of `sources`, on which the best model is selected.
    val_sources : optional
        Other images to validate on.
    on_check : callable, optional
        Called with each new point of the learning curve.
    tally : Tally, optional
        Skips and counts unreadable images.
    **settings
        The recipe's `ways`, `shots`, `episodes`, `learning_rate` and others that the manual lists, and the keywords
        of `libfs.Settings`. None leaves the default.

    Returns
    -------
    Learner

    Examples
    --------
    >>> learner = libfs.train("labelled/", "protonet", "conv4", ways=3, episodes=2, size=32)
    >>> learner.history[-1]["episode"]
    2
    """
    given = {key: value for key, value in settings.items() if value is not None}
    how = Settings.from_keywords({key: value for key, value in given.items() if key in SETTING_NAMES})
    asked = {key: value for key, value in given.items() if key not in SETTING_NAMES or key == "batch_size"}
    check_request(method, asked)
    if output is not None:
        check_output(output, LEARNER_FILE.output_kind)
    device = head_device(how.device)
    precision = choose_precision(how.precision, device)
    training, validation = split(sources, classes, val_sources, val_classes, tally)
    start = networks.choose_start(backbone, method, training, asked.get("size"), asked.get("crop"))
    stages = choose_stages(method, asked, start, any(source.feature_files for source in (*training, *validation)))

    def plan(base: Sequence[ImageTable | Pool], novel: Sequence[ImageTable | Pool]) -> Model:
        """The model for these examples, unless they cannot fill its episodes."""
        groups = [classes_of(source.labels, rotates(asked, start[0], stages)) for source in base]
        recipe = make_recipe(method, asked, start[0], stages, groups)
        for source in novel:
            validation_sampler(recipe, Classes(source.labels))
        loop.seed_torch(device, recipe.seed)
        outputs = sum(len(group.names) for group in groups) if recipe.kind == "pretraining" else recipe.ways
        return Model(recipe, start, outputs)

    with ExitStack() as stack:
        stack.enter_context(private_random_state(device))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(full_float32(device))
        model = plan(training, validation)
        base, novel = _load(stack, training, validation, model, how, device)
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
        with Progress("Training", recipe.episodes, unit, how.progress) as progress:
            loop.finish(run, batches(base, recipe), novel, checkpoint, progress, on_check)

    seen = marks_in(start) | {mark_of(key) for pool in base for key in pool.keys}
    record |= {"precision": precision, "selected": run.best_check or run.history[-1]}
    name = Path(output).name if output else method
    backbones = model.export_backbones(seen)
    learner = Learner(name, backbones, model.export_head(), record, run.history, seen, run.curve.points())
    if output is not None:
        learner.save(output)
    if checkpoint is not None:
        checkpoint.path.unlink(missing_ok=True)
    return learner


def _load(
    stack: ExitStack,
    training: list[ImageTable],
    validation: list[ImageTable],
    model: Model,
    settings: Settings,
    device: torch.device,
) -> tuple[list[Pool], list[Pool]]:
    threads, images = torch.get_num_threads(), sum(len(source.images) for source in (*training, *validation))
    workers = stack.enter_context(ThreadPoolExecutor(threads, "libfs")) if threads > 1 else None

    def load(source: ImageTable, augmented: bool) -> Pool:
        source = with_ranges(with_latest_labels(source, settings)[0], settings)
        if model.recipe.stages == 0:
            return FeaturePool(source, model.start, settings, device)
        pool = ImagePool(networks.pixels_for(model.start[0]), augmented, settings, device, workers)
        return pool.read(source, examples.DECODED_BYTES * len(source.images) // images)

    base = [load(source, model.recipe.augment) for source in training]
    novel = [load(source, False) for source in validation]
    if shared := {key for pool in base for key in pool.keys} & {key for pool in novel for key in pool.keys}:
        warnings.warn(f"{len(shared):,} validation images are also training images.", LibfsWarning, stacklevel=3)
    return base, novel


def _identity(recipe: Recipe, start: Sequence[Backbone], base: list[Pool], novel: list[Pool]) -> dict[str, Any]:
    def digest(group: list[Pool]) -> list[str]:
        return [hashlib.sha256(b"".join(pool.keys) + ascii(pool.labels).encode()).hexdigest() for pool in group]

    data = {"training images": digest(base), "validation images": digest(novel)}
    return asdict(recipe) | data | {"backbone": [backbone.identity for backbone in start]}
