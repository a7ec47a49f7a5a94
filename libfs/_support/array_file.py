"""One safetensors file of arrays and JSON, with a format version and a digest. Nothing in it is run or imported."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from libfs import __version__
from libfs._support.outputs import OutputKind, write_bytes
from libfs.errors import LibfsError

Description = dict[str, Any]
Arrays = dict[str, np.ndarray]

_FOREIGN_FILE_ERRORS = (SafetensorError, KeyError, ValueError, TypeError)


@dataclass(frozen=True)
class ArrayFile:
    """A kind of file, such as "model". `remedy` tells a user how to get a good one."""

    kind: str
    version: int
    remedy: str

    @property
    def output_kind(self) -> OutputKind:
        return OutputKind(f"a {self.kind}", self._is_of_this_kind)

    def write(self, path: str | os.PathLike[str], description: Description, arrays: Arrays) -> None:
        arrays = {key: np.require(array, requirements="C") for key, array in arrays.items()}  # else saved wrongly
        header = {"format": f"libfs-{self.kind}", "format_version": self.version, "libfs_version": __version__}
        description = description | header
        metadata = {"libfs": _to_json(description | {"sha256": _digest(description, arrays)})}
        write_bytes(path, self.output_kind, save(arrays, metadata))

    def read(self, path: str | os.PathLike[str]) -> tuple[Description, Arrays]:
        if not Path(path).is_file():
            raise LibfsError(f"there is no {self.kind} file at {path}. {self.remedy}")
        try:
            with safe_open(path, "numpy") as file:
                description = self._description_in(file)
                version = int(description["format_version"])
                arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except _FOREIGN_FILE_ERRORS as error:
            raise LibfsError(f"{path} is not a libfs {self.kind}, or it is damaged. {self.remedy}") from error
        if version > self.version:
            raise LibfsError(f"{path} has format version {version}, from a newer libfs. Upgrade libfs to read it.")
        if description.pop("sha256", None) != _digest(description, arrays):
            raise LibfsError(f"the {self.kind} file {path} is damaged. {self.remedy}")
        return description, arrays

    def _description_in(self, file: safe_open) -> Description:
        description = json.loads((file.metadata() or {})["libfs"])
        if description["format"] != f"libfs-{self.kind}":
            raise ValueError(f"the format is {description['format']}")
        return description

    def _is_of_this_kind(self, path: Path) -> bool:
        try:
            with safe_open(path, "numpy") as file:
                self._description_in(file)
        except _FOREIGN_FILE_ERRORS:
            return False
        return True


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def _to_json(description: Description) -> str:
    return json.dumps(description, sort_keys=True, allow_nan=False, default=lambda scalar: scalar.item())


def _digest(description: Description, arrays: Arrays) -> str:
    digest = hashlib.sha256(_to_json(description).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
