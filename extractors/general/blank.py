"""Building networks whose first weights do not matter."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from libfs.extractors.encoder import Encoding

# What initialisers draw with. The rest of `torch.nn.init` calls these.
_DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "rand", "randn", "randint", "randperm")


class SeparateGenerator(TorchFunctionMode):
    """A context in which this thread initialises layers without touching torch's global generator.

    Saving and restoring that generator would disturb the other threads that draw from it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator()

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _DRAWS and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self.generator}
        return func(*args, **kwargs)


@torch.no_grad()
def shapes_of(build_and_encode: Callable[[], Encoding]) -> Encoding:
    """An encoding of which only the shapes count. The meta device gives them without memory or arithmetic."""
    try:
        with torch.device("meta"):
            return build_and_encode()
    except (RuntimeError, NotImplementedError):  # a few networks branch on their values
        with SeparateGenerator():
            return build_and_encode()
