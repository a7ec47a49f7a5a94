"""Features for a list of images: from the cache where it has them, and from the backbones otherwise."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import psutil
import torch

from libfs.data.images import ImageInput
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import choose_device
from libfs.extractors.weights import downloaded_file
from libfs.features.extraction import Extracted, Run
from libfs.features.settings import Settings

__all__ = ["Extracted", "Settings", "extract"]

# Loading a network briefly holds its weights several times over.
_MEMORY_PER_WEIGHT_BYTE = 3


def extract(
    images: Sequence[ImageInput], backbones: Sequence[Backbone], settings: Settings, *, skip: bool = False
) -> Iterator[Extracted]:
    """Yield the rows in order and in bounded memory. The backbones must be pinned to their weights.

    A cluster, or a library that must run in turns, fills the cache first. The last pass then reads it in order.
    """
    if settings.batch_size is not None and settings.batch_size < 1:
        raise LibfsError(f"the batch size must be at least 1, not {settings.batch_size}.")
    if any(backbone.is_pixels for backbone in backbones):
        settings = replace(settings, cache=False, ray=None)
    with ExitStack() as stack:
        turns = [backbones] if settings.ray else _turns(backbones, settings)
        if (settings.ray or len(turns) > 1) and not settings.cache_folder:
            settings = replace(settings, cache=stack.enter_context(tempfile.TemporaryDirectory(prefix="libfs-")))
        run = Run(images, skip)
        if settings.ray:
            from libfs.features import cluster

            with cluster.connected(settings) as settings:
                cluster.fill_cache(run, backbones, settings)
            settings = replace(settings, device="cpu", progress=False)
        for turn in turns[:-1]:
            from libfs.extractors.network import release_networks

            release_networks()
            for _ in run.windows(turn, settings):
                pass
            release_networks()
        yield from run.windows(backbones, settings)


def _turns(backbones: Sequence[Backbone], settings: Settings) -> list[Sequence[Backbone]]:
    """Runs of backbones whose weights fit in the device's free memory together."""
    device = choose_device(settings.device)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    turns: list[list[Backbone]] = []
    used = 0
    for backbone in backbones:
        file = None if backbone.weights or len(backbones) == 1 else downloaded_file(backbone)
        size = _MEMORY_PER_WEIGHT_BYTE * (file.stat().st_size if file else len(backbone.weights or b""))
        if not turns or used + size > free:
            turns.append([])
            used = 0
        turns[-1].append(backbone)
        used += size
    return list(turns)
