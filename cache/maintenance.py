"""Looking after a cache folder. All of it is safe beside running jobs, and deletes nothing but shards."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from libfs.cache import shards
from libfs.cache.store import RowStore
from libfs.errors import unknown_name

_FINGERPRINT = re.compile("[0-9a-f]{32}|file-[a-z]+")


class Usage(NamedTuple):
    fingerprint: str
    description: dict[str, Any]
    rows: int
    size: int
    files: int


def usage(root: Path) -> Iterator[Usage]:
    for folder in _folders(root):
        description, rows, size, files = "", 0, 0, 0
        for path in _shards(folder):
            with suppress(FileNotFoundError, shards.DamagedShardError):
                size += path.stat().st_size
                description, count = shards.read_summary(path)
                rows, files = rows + count, files + 1
        if description:
            yield Usage(folder.name, json.loads(description), rows, size, files)


def verify(root: Path) -> tuple[int, list[Path]]:
    """Read every row. Returns the number of intact rows, and the damaged shards, which are deleted."""
    intact, damaged = 0, []
    for path in (path for folder in _folders(root) for path in _shards(folder)):
        try:
            intact += len(shards.read_whole(path)[0])
        except FileNotFoundError:
            continue
        except shards.DamagedShardError:
            path.unlink(missing_ok=True)
            damaged.append(path)
    return intact, damaged


def compact(root: Path) -> None:
    for part in usage(root):
        RowStore(root, part.fingerprint, json.dumps(part.description)).compact()


def prune(root: Path, names: Sequence[str], older_than_days: float = 0) -> int:
    """Delete the rows of these backbones or fingerprints, or of "all", and return the bytes freed."""
    owners = {part.fingerprint: part.description.get("name", part.fingerprint) for part in usage(root)}
    if wrong := next((name for name in names if name not in ("all", *owners, *owners.values())), None):
        raise unknown_name("cached backbone", wrong, ["all", *sorted(set(owners.values()))])
    freed = 0
    for folder in _folders(root):
        if {"all", folder.name, owners.get(folder.name)} & set(names):
            for path in _shards(folder):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    if not older_than_days or time.time() - status.st_mtime > older_than_days * 86400:
                        path.unlink()
                        freed += status.st_size
    return freed


def _folders(root: Path) -> list[Path]:
    return sorted(path for path in root.glob(f"v{shards.FORMAT_VERSION}/*/") if _FINGERPRINT.fullmatch(path.name))


def _shards(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if shards.is_shard(path.name))
