"""Choosing a device and a precision."""

import torch

from libfs._support.onednn import has_fast_bfloat16
from libfs.errors import LibfsError, unknown_name

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def choose_devices(names: str) -> list[torch.device]:
    """One device, or several GPUs, as in "cuda:0,cuda:1"."""
    devices = list(dict.fromkeys(_device(name.strip()) for name in str(names).split(",")))
    if len(devices) > 1 and any(device.type != "cuda" for device in devices):
        raise LibfsError(f"only CUDA devices can share the work, as in cuda:0,cuda:1, not '{names}'.")
    return devices


def choose_device(names: str) -> torch.device:
    """The first device, for work that runs on one."""
    return choose_devices(names)[0]


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, numbered, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (numbered and not index.isdecimal()):
        raise unknown_name("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    if kind == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(index or 0) >= count:
        raise LibfsError(f"device '{name}' is not available: torch sees {count} {kind} devices. Use cpu or auto.")
    return torch.device(kind, int(index or 0))


def choose_precision(name: str, device: torch.device) -> str:
    """`auto` is half precision where the hardware has it natively. Emulation is slower than float32."""
    if name not in PRECISIONS:
        raise unknown_name("precision", name, PRECISIONS)
    if name == "float16" and device.type == "cpu":
        raise LibfsError("float16 is for GPUs. On the CPU use bfloat16 or float32.")
    if name != "auto":
        return name
    if device.type == "cuda":
        with torch.cuda.device(device):
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "bfloat16" if device.type == "cpu" and has_fast_bfloat16() else "float32"
