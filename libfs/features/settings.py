"""How features are computed, as opposed to which."""

import os
from dataclasses import dataclass
from pathlib import Path

from libfs.cache.store import default_cache_folder
from libfs.extractors.decoding import MAX_PIXELS
from libfs.extractors.devices import choose_device, choose_precision


@dataclass(eq=False, repr=False, kw_only=True)
class Settings:
    """The parameters of everything that takes images.

    cache       True for `$LIBFS_CACHE` or else the user's cache folder, False for none, or a folder.
    device      "auto", "cpu", "cuda", "cuda:N", "cuda:0,cuda:1" or "mps".
    precision   "auto" (half precision where it is native), "float32", "bfloat16" or "float16".
    batch_size  Images per forward pass. None suits the device.
    max_pixels  Larger image files count as unreadable.
    progress    Whether to show progress on standard error. None shows it in a terminal.
    ray         "local", or the address of a Ray cluster to extract on. A Ray that is running already is used.
    """

    cache: bool | str | os.PathLike[str] = True
    device: str = "auto"
    precision: str = "auto"
    batch_size: int | None = None
    max_pixels: int = MAX_PIXELS
    progress: bool | None = None
    ray: str | None = None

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
