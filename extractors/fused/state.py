"""Finding one's way in a state dict, and folding its normalisations into the layers beside them."""

from itertools import count
from typing import NamedTuple

from torch import Tensor

_BATCH_NORM_EPSILON = 1e-5


class Affine(NamedTuple):
    """A layer's weight and bias. A normalisation's weight is one scale per channel."""

    weight: Tensor
    bias: Tensor

    def after(self, norm: "Affine") -> "Affine":
        """This linear layer, with the scale and shift that come before it folded in."""
        return Affine(self.weight * norm.weight, self.bias + self.weight @ norm.bias)

    def scaled(self, scale: Tensor) -> "Affine":
        """This linear layer, with the scale of each output that comes after it folded in."""
        return Affine(self.weight * scale[:, None], self.bias * scale)

    def thirds(self) -> list["Affine"]:
        """The query, key and value layers that this one joins."""
        return [Affine(weight, bias) for weight, bias in zip(self.weight.chunk(3), self.bias.chunk(3))]


class State(dict[str, Tensor]):
    """A float32 state dict."""

    @classmethod
    def in_float32(cls, tensors: dict[str, Tensor]) -> "State":
        return cls({name: tensor.float() for name, tensor in tensors.items()})

    def under(self, module: str) -> "State":
        """The state of one module."""
        prefix = f"{module}."
        return State({name.removeprefix(prefix): tensor for name, tensor in self.items() if name.startswith(prefix)})

    def numbered(self, prefix: str, start: int = 0) -> list["State"]:
        """The states of the modules that are named by `prefix` and a number, in order."""
        states = []
        for number in count(start):
            if not (state := self.under(f"{prefix}{number}")):
                break
            states.append(state)
        return states

    def layer(self, name: str) -> Affine:
        """The weight and bias of a layer."""
        return Affine(self[f"{name}.weight"], self[f"{name}.bias"])

    def batch_norm(self, name: str) -> Affine:
        """The scale and shift that a batch norm applies in eval mode."""
        scale = self[f"{name}.weight"] * (self[f"{name}.running_var"] + _BATCH_NORM_EPSILON).rsqrt()
        shift = self[f"{name}.bias"] - self[f"{name}.running_mean"] * scale
        return Affine(scale, shift)

    def conv_with_norm(self, conv: str, norm: str) -> Affine:
        """A convolution without bias, with the batch norm that follows it folded in."""
        scale, shift = self.batch_norm(norm)
        return Affine(self[f"{conv}.weight"] * scale[:, None, None, None], shift)
