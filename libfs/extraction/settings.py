"""How features are computed, as opposed to which."""

import os
from dataclasses import dataclass
from pathlib import Path

from libfs.cache.store import default_cache_folder
from libfs.errors import LibfsError
from libfs.extractors.decoding import MAX_PIXELS
from libfs.extractors.devices import choose_device, choose_precision


@dataclass(frozen=True)
class Settings:
    """`ImageEstimator` documents the fields."""

    cache: bool | str | os.PathLike[str] = True
    device: str = "auto"
    precision: str = "auto"
    batch_size: int | None = None
    max_pixels: int = MAX_PIXELS
    progress: bool | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        if self.batch_size is not None and self.batch_size < 1:
            raise LibfsError(f"the batch size must be at least 1, not {self.batch_size}.")

    @property
    def cache_folder(self) -> Path | None:
        if isinstance(self.cache, bool | None):
            return default_cache_folder() if self.cache else None
        return Path(self.cache).expanduser()

    @property
    def resolved_precision(self) -> str:
        if self.ray and self.precision != "auto":  # the devices are the cluster's, not this machine's
            return self.precision
        return choose_precision(self.precision, choose_device(self.device))
