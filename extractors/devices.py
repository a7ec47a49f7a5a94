"""Choosing a device and a precision."""

import re
import warnings
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from libfs._support.onednn import has_fast_bfloat16, has_int8, has_onednn
from libfs.errors import LibfsError, LibfsWarning, unknown_name

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")


@dataclass(frozen=True)
class Target:
    """Where a network runs, and in which precision. With `int8`, a transformer's large products are in integers."""

    device: torch.device
    dtype: torch.dtype
    int8: bool = False

    @classmethod
    def of(cls, device: torch.device, precision: str) -> "Target":
        """From a precision's name, other than "auto"."""
        return cls(device, torch.float32, int8=True) if precision == "int8" else cls(device, getattr(torch, precision))

    @property
    def onednn(self) -> bool:
        """Whether oneDNN's fused operations can do the work."""
        return self.device.type == "cpu" and has_onednn(self.dtype)

    @property
    def in_float32(self) -> "Target":
        """The same device, for the layers that half precision would harm."""
        return Target(self.device, torch.float32)

    def put(self, tensor: Tensor) -> Tensor:
        """The tensor on this device and in this type, copied only if need be."""
        return tensor.to(self.device, self.dtype)

    def keep(self, weights: Tensor) -> Tensor:
        """As `put`, but always a copy, since weights may be views of a file that can change."""
        return weights.detach().to(self.device, self.dtype, copy=True)

    def autocast(self) -> torch.autocast:
        """A context in which a float32 model computes in this precision."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


def choose_devices(names: str) -> list[torch.device]:
    """One device, or several GPUs, as in "cuda:0,cuda:1"."""
    devices = list(dict.fromkeys(_device(name.strip()) for name in str(names).split(",")))
    if len(devices) > 1 and any(device.type != "cuda" for device in devices):
        raise LibfsError(f"only CUDA devices can share the work, as in cuda:0,cuda:1, not '{names}'.")
    return devices


def choose_device(names: str) -> torch.device:
    """The first device, for work that runs on one."""
    return choose_devices(names)[0]


def choose_extraction_precision(name: str, device: torch.device) -> str:
    """As `choose_precision`, or "int8", which `Backbone.precision_under` then grants or refuses each backbone."""
    floats = choose_precision(name, device)
    can_use_int8 = device.type == "cpu" and name in ("auto", "int8") and floats == "float32" and has_int8()
    if name == "int8" and not can_use_int8:
        raise LibfsError("int8 is for x86 processors with AVX2, and device cpu. Use precision auto.")
    return "int8" if can_use_int8 else floats


def choose_precision(name: str, device: torch.device) -> str:
    """The type of floats. `auto` is half precision only where it is native, since emulation is slower than float32."""
    if name not in PRECISIONS:
        raise unknown_name("precision", name, PRECISIONS)
    if name == "float16" and device.type == "cpu":
        raise LibfsError("float16 is for GPUs. On the CPU use bfloat16 or float32.")
    if name != "auto":
        return "float32" if name == "int8" else name
    if device.type == "cuda":
        with torch.cuda.device(device):
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "bfloat16" if device.type == "cpu" and has_fast_bfloat16() else "float32"


def _device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    kind, numbered, number = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (numbered and not number.isdecimal()):
        raise unknown_name("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    if kind == "cpu":
        return torch.device("cpu")
    index = int(number or 0)
    count = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if index >= count:
        raise LibfsError(f"device '{name}' is not available: torch sees {count} {kind} devices. Use cpu or auto.")
    if kind == "cuda" and (problem := _problem_with_card(index)):
        raise LibfsError(f"device '{name}' cannot be used: {problem} Or use device cpu.")
    return torch.device(kind, index)


def _best_device() -> torch.device:
    if torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            if not _problem_with_card(index):
                return torch.device("cuda", index)
        _warn_once(f"running on the CPU, because {_problem_with_card(0)}")
    return torch.device("mps", 0) if torch.backends.mps.is_available() else torch.device("cpu")


def _problem_with_card(index: int) -> str | None:
    """Why torch cannot compute on a CUDA device that it sees."""
    try:
        major, minor = torch.cuda.get_device_capability(index)
    except RuntimeError as error:  # as in a process that was forked after its parent had used CUDA
        return f"CUDA does not start ({str(error).partition('. ')[0]}). Start processes by `spawn`, not by `fork`."
    builds = torch.cuda.get_arch_list()
    if not builds or any(_runs_on(build, major, minor) for build in builds):
        return None
    return (
        f"the installed torch has no kernels for this NVIDIA card (sm_{major}{minor}), only for {', '.join(builds)}. "
        "Install a torch that has, from pytorch.org."
    )


def _runs_on(build: str, major: int, minor: int) -> bool:
    """Machine code (sm_86) runs on later cards of its generation, and PTX (compute_86) on all later cards."""
    match = re.match(r"(sm|compute)_(\d+)(\d)", build)
    if match is None:  # AMD's cards have other names, and other rules
        return True
    built_major, built_minor = int(match[2]), int(match[3])
    if match[1] == "compute":
        return (built_major, built_minor) <= (major, minor)
    return built_major == major and built_minor <= minor


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, LibfsWarning, stacklevel=2)
