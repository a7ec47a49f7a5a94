"""Where a run stands, and its checkpoint file, from which it resumes to the same result."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from libfs._support.array_file import ArrayFile, under
from libfs.errors import LibfsError
from libfs.training.curve import Curve
from libfs.training.model import Model

CHECKPOINT_FILE = ArrayFile("checkpoint", 1, "Delete it to start afresh.")


@dataclass
class Run:
    """`totals` sums the loss, the accuracy and the episodes since the last check. `best` is the selected state."""

    model: Model
    optimiser: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    totals: Tensor
    curve: Curve
    done: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_check: dict[str, Any] | None = None
    best: dict[str, Tensor] = field(default_factory=dict)


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


@dataclass(frozen=True)
class Checkpoint:
    """`identity` holds all that the result depends on, so that no other run can take up this one."""

    path: Path
    identity: dict[str, Any]

    def save(self, run: Run) -> None:
        tensors = {"totals": run.totals, "curve": run.curve.totals}
        tensors |= {f"model/{name}": tensor for name, tensor in run.model.changing_state().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in run.best.items()}
        for index, state in run.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
        progress = {"done": run.done, "history": run.history, "best_check": run.best_check}
        description = {"identity": self.identity, "scaler": run.scaler.state_dict(), **progress}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        CHECKPOINT_FILE.write(self.path, description, arrays)

    def restore(self, run: Run) -> None:
        description, arrays = CHECKPOINT_FILE.read(self.path)
        identity = json.loads(json.dumps(self.identity, default=lambda scalar: scalar.item()))
        if changed := [key for key, value in identity.items() if description["identity"].get(key) != value]:
            raise LibfsError(
                f"{self.path} is from a run that differs in: {', '.join(changed)}. "
                "Repeat that run's settings to resume it, or delete the file to start afresh."
            )
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        run.model.load_state_dict(under("model/", tensors), strict=False)
        parameters = [parameter for group in run.optimiser.param_groups for parameter in group["params"]]
        states = {
            index: {name: _in_layout_of(parameter, tensor) for name, tensor in state.items()}
            for index, parameter in enumerate(parameters)
            if (state := under(f"optimiser/{index}/", tensors))
        }
        run.optimiser.load_state_dict(run.optimiser.state_dict() | {"state": states})
        if description["scaler"]:
            run.scaler.load_state_dict(description["scaler"])
        run.curve.totals.copy_(tensors.get("curve", run.curve.totals))
        run.totals, run.best = tensors["totals"].to(run.totals), under("best/", tensors)
        run.done, run.history, run.best_check = description["done"], description["history"], description["best_check"]


def _in_layout_of(parameter: Tensor, moment: Tensor) -> Tensor:
    """Fused Adam walks through memory, so each moment needs its parameter's layout. A count of steps has none."""
    return torch.empty_like(parameter).copy_(moment) if moment.ndim else moment
