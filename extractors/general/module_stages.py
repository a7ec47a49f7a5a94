"""Finding the stages of a module that does not list them, by watching it run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from libfs.extractors.general.outputs import main_tensor, places_of

# A network whose maps come in this many sizes is a pyramid, with a stage for each size.
_LEAST_PYRAMID_SIZES = 3


@contextmanager
def recording(network: nn.Module, names: Iterable[str]) -> Iterator[list[tuple[str, Tensor]]]:
    """Yield a list that collects the output of each call to the named parts, in the order in which they finish."""
    outputs: list[tuple[str, Tensor]] = []

    def record(name: str, _part: nn.Module, _inputs: Any, output: Any) -> None:
        if (tensor := main_tensor(output)) is not None:
            outputs.append((name, tensor.clone()))  # the next layer may overwrite it

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(record, name)))
        yield outputs


def find_stages(network: nn.Module, images: Tensor) -> list[str]:
    """The names of the parts that end the network's stages, in order."""
    parts = [name for name, part in network.named_modules() if name and not isinstance(part, torch.jit.ScriptModule)]
    with recording(network, parts) as outputs:
        network(images)
    calls = Counter(name for name, _ in outputs)
    place_counts = {}
    for name, tensor in outputs:
        places = places_of(tensor)
        if places is not None and len(places) == len(images) and calls[name] == 1:
            place_counts[name] = places.shape[1]

    by_size = _last_of_each_size(place_counts)
    if len(by_size) >= _LEAST_PYRAMID_SIZES:
        # Maps of half the input's side or more belong to the stem.
        stem_places = (images.shape[-1] // 2) ** 2
        return [name for name in by_size if place_counts[name] < stem_places] or by_size
    return _longest_row(place_counts, network) or by_size


def _last_of_each_size(place_counts: dict[str, int]) -> list[str]:
    """For each size of map, the last of the outermost parts that give it."""
    chosen: dict[int, str] = {}
    for name, count in place_counts.items():
        if count not in chosen or name.count(".") <= chosen[count].count("."):
            chosen[count] = name
    return [name for name in place_counts if name in chosen.values()]


def _longest_row(place_counts: dict[str, int], network: nn.Module) -> list[str]:
    """The blocks of a network that keeps one size, such as a transformer: the longest list of parts that give maps."""
    rows = defaultdict(list)
    for name in place_counts:
        parent = name.rpartition(".")[0]
        if isinstance(network.get_submodule(parent), nn.Sequential | nn.ModuleList):
            rows[parent].append(name)
    # The layers inside a block may outnumber the blocks.
    outermost = [row for parent, row in rows.items() if len(row) > 1 and not _is_inside_a_row(parent, rows, network)]
    return max(outermost, key=len, default=[])


def _is_inside_a_row(name: str, rows: dict[str, list[str]], network: nn.Module) -> bool:
    """Whether a part lies within one of several blocks of the same type."""
    for row in rows.values():
        types = Counter(type(network.get_submodule(block)) for block in row)
        for block in row:
            if f"{name}.".startswith(f"{block}.") and types[type(network.get_submodule(block))] > 1:
                return True
    return False
