"""What a cache folder holds."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from libfs.cache import shards


class Usage(NamedTuple):
    fingerprint: str
    description: dict[str, Any]
    rows: int
    size: int


def usage(root: Path) -> Iterator[Usage]:
    for folder in sorted(root.glob(f"v{shards.FORMAT_VERSION}/*/")):
        description, rows, size = "", 0, 0
        for path in folder.iterdir():
            with suppress(FileNotFoundError, shards.DamagedShardError):
                if shards.is_shard(path.name):
                    size += path.stat().st_size
                    description, count = shards.read_summary(path)
                    rows += count
        if description:
            yield Usage(folder.name, json.loads(description), rows, size)
