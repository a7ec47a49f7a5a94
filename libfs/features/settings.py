"""How features are computed, as opposed to which."""

import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from libfs.cache.store import default_cache_folder
from libfs.errors import LibfsError, unknown_name
from libfs.extractors.decoding import MAX_PIXELS
from libfs.extractors.devices import choose_device, choose_extraction_precision


@dataclass(eq=False, repr=False, kw_only=True)
class Settings:
    """The keywords that every class and function that runs backbones takes.

    Parameters
    ----------
    cache : bool or path, default True
        True for ``$LIBFS_CACHE`` or else the user's cache folder, False for none, or a folder.
    device : str, default "auto"
        "auto", "cpu", "cuda", "cuda:N", "cuda:0,cuda:1" or "mps".
    precision : str, default "auto"
        "auto" (the fastest that the hardware has), "float32", "bfloat16", "float16" or "int8". Only the transformers
        of the libraries "default", "fast" and "large" use int8. Other backbones then run in float32.
    batch_size : int, optional
        Images per forward pass. By default it suits the device.
    max_pixels : int, default 300 million
        Larger image files count as unreadable.
    pixel_range : (float, float), optional
        The values of 16-bit and floating-point images that become black and white. By default they are found from
        the images, and then kept in the model or feature file.
    progress : bool, optional
        Whether to show progress on standard error. By default it is shown in a terminal.
    ray : str, optional
        "local", or the address of a Ray cluster to work on. A Ray that is running already is used.

    Examples
    --------
    >>> libfs.FeatureExtractor("fast", cache=False, device="cpu").settings.cache_folder is None
    True
    """

    cache: bool | str | os.PathLike[str] = True
    device: str = "auto"
    precision: str = "auto"
    batch_size: int | None = None
    max_pixels: int = MAX_PIXELS
    pixel_range: tuple[float, float] | None = None
    progress: bool | None = None
    ray: str | None = None

    @staticmethod
    def from_keywords(keywords: Mapping[str, Any]) -> "Settings":
        """Refuses a wrong name or value, so that no slow work is done first."""
        for name in keywords:
            if name not in SETTING_NAMES:
                raise unknown_name("keyword", name, SETTING_NAMES)
        settings = Settings(**keywords)
        if settings.batch_size is not None and settings.batch_size < 1:
            raise LibfsError(f"the batch size must be at least 1, not {settings.batch_size}.")
        bounds = settings.pixel_range
        if bounds is not None and not (len(bounds) == 2 and -math.inf < bounds[0] < bounds[1] < math.inf):
            raise LibfsError(f"the pixel range must be a lower and a higher number, not {bounds}.")
        if not settings.ray:
            choose_extraction_precision(settings.precision, choose_device(settings.device))
        return settings

    @property
    def cache_folder(self) -> Path | None:
        if isinstance(self.cache, bool | None):
            return default_cache_folder() if self.cache else None
        return Path(self.cache).expanduser()

    @property
    def resolved_precision(self) -> str:
        if self.ray and self.precision != "auto":  # the devices are the cluster's, not this machine's
            return self.precision
        return choose_extraction_precision(self.precision, choose_device(self.device))


SETTING_NAMES = tuple(field.name for field in fields(Settings))


def connected(settings: Settings) -> AbstractContextManager[Settings]:
    """Keep any cluster connected for a block of work, which gets the settings with the cluster's device."""
    if not settings.ray:
        return nullcontext(settings)
    from libfs.features.cluster import connect

    return connect(settings)
