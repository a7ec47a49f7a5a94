"""The one loop that trains every method."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from libfs._support.progress import Progress
from libfs.errors import LibfsError
from libfs.training.batches import Batches
from libfs.training.checkpoint import Checkpoint, Run
from libfs.training.curve import Curve
from libfs.training.examples import Pool
from libfs.training.model import Model
from libfs.training.networks import start_training_mode
from libfs.training.validation import is_better, validate

CHECKPOINT_SECONDS = 30.0

Watcher = Callable[[dict[str, Any]], None]


def begin(model: Model, device: torch.device) -> Run:
    scaler = torch.amp.GradScaler(device.type, enabled=model.method.precision == torch.float16)
    totals = torch.zeros(3, dtype=torch.float64, device=device)
    return Run(model, model.make_optimiser(), scaler, totals, Curve(model.recipe.episodes, device))


def finish(
    run: Run,
    batches: Batches,
    validation: Sequence[Pool],
    checkpoint: Checkpoint | None,
    progress: Progress,
    on_check: Watcher | None,
) -> None:
    """Train to the end, and leave the model at its best validation score, if there is validation."""
    recipe, saved = run.model.recipe, time.monotonic()
    progress.advance(run.done, free=True)
    start_training_mode(run.model)
    while (start := run.done) < recipe.episodes:
        run.done = min(start + recipe.episodes_per_update, recipe.episodes)
        try:
            _update(run, batches, range(start, run.done))
        except torch.linalg.LinAlgError as error:
            raise _diverged(run) from error
        progress.advance(run.done - start)
        if run.done // recipe.check_every > start // recipe.check_every or run.done == recipe.episodes:
            _check(run, validation)
            if on_check:
                on_check(run.history[-1])
        if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
            _check_finite(run)
            checkpoint.save(run)
            saved = time.monotonic()
    run.model.load_state_dict(run.best, strict=False)


def seed_torch(device: torch.device, *entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _update(run: Run, batches: Batches, episodes: range) -> None:
    recipe = run.model.recipe
    halvings = episodes.start // recipe.halve_every if recipe.halve_every else 0
    for group in run.optimiser.param_groups:
        group["lr"] = recipe.learning_rate * group["share"] * 0.5**halvings
    run.optimiser.zero_grad()
    for index in episodes:
        seed_torch(run.totals.device, recipe.seed, 2, index)  # for dropout
        batch = batches[index]
        loss, logits = run.model(batch)
        run.scaler.scale(loss).backward()
        accuracy = (logits.argmax(1) == batch.labels).double().mean()
        figures = torch.stack([loss.detach().double(), 100 * accuracy, torch.ones_like(accuracy)])
        run.totals += figures
        run.curve.add(index, figures)
    run.scaler.step(run.optimiser)
    run.scaler.update()


def _check(run: Run, validation: Sequence[Pool]) -> None:
    _check_finite(run)
    loss, accuracy, count = run.totals.tolist()
    run.totals.zero_()
    point = {"episode": run.done, "loss": loss / count, "accuracy": accuracy / count}
    if validation:
        point["validation"] = validate(run.model, validation)
        start_training_mode(run.model)
        if not math.isfinite(point["validation"]):
            raise _diverged(run)
        if is_better(run.model.recipe, point["validation"], run.best_check["validation"] if run.best_check else None):
            run.best_check, run.best = point, run.model.changing_state()
    run.history.append(point)


def _check_finite(run: Run) -> None:
    if not run.totals.isfinite().all():
        raise _diverged(run)


def _diverged(run: Run) -> LibfsError:
    return LibfsError(f"training diverged by episode {run.done:,}. Lower --learning-rate, or use precision float32.")
