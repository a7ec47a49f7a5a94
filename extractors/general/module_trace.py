"""What identifies a user's module: its weights, and the operations that it performs with them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from libfs.errors import LibfsError
from libfs.extractors.checkpoints import tensor_digest

_PLAIN_VALUES = (bool, int, float, str, slice, torch.dtype, np.generic, type(None), type(...))


def weights_digest(network: nn.Module) -> str:
    """The SHA-256 of the names and values in a module's state dict, whatever its device and type of float."""
    digest = hashlib.sha256()
    for name, entry in sorted(network.state_dict().items()):
        for tensor in _tensors_in(entry):
            digest.update(f"{name} {_value_digest(tensor)}".encode())
    return digest.hexdigest()


class Trace(TorchFunctionMode):
    """A context that digests each torch call in it: its name, its settings and where its tensors come from.

    A module's `repr` would miss whatever `forward` does by functions, attributes or closures.
    `original` is the user's module, which the traced copy must not reach.
    """

    def __init__(self, network: nn.Module, images: Tensor, original: nn.Module) -> None:
        super().__init__()
        self.digest = hashlib.sha256()
        self.forbidden = {id(tensor) for tensor in (*original.parameters(), *original.buffers())}
        self.names = {id(tensor): name for name, tensor in network.state_dict(keep_vars=True).items()}
        self.names[id(images)] = "images"
        self.results: list[Tensor] = []  # kept alive, so that no other tensor gets their ids

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.add([getattr(func, "__name__", ""), args, kwargs])
        result = func(*args, **kwargs)
        for tensor in _tensors_in(result):
            self.names[id(tensor)] = f"result {len(self.results)}"
            self.results.append(tensor)
        return result

    def add(self, value: Any) -> None:
        """Add a value, or a nest of them, to the digest."""
        self.digest.update(self._describe(value).encode())

    def _describe(self, value: Any) -> str:
        if id(value) in self.forbidden:
            raise LibfsError("a copy of it still calls the original, through a lambda or a hook. Use a method")
        if isinstance(value, Tensor):
            return self.names.get(id(value)) or _value_digest(value)
        if isinstance(value, np.ndarray):
            return hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, Mapping):
            return self._describe(list(value.items()))
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._describe, value))}]"
        return repr(value) if isinstance(value, _PLAIN_VALUES) else type(value).__name__


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def _value_digest(tensor: Tensor) -> str:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense().cpu()
    return tensor_digest(tensor.float() if tensor.is_floating_point() else tensor)
