"""Commands that show what there is: `backbones`, `heads`, `datasets` and `cache`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from libfs.cli.output import say, show, show_table
from libfs.errors import LibfsError


def backbones(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Backbones or libraries.")] = None,
    download: Annotated[bool, Option("--download", help="Fetch their weights (default: `default`).")] = False,
) -> None:
    """List the backbones and libraries, or download weights.

    Example: libfs backbones --download paper
    """
    from libfs.extractors.catalog import BACKBONES, LIBRARIES, licence
    from libfs.extractors.naming import describe
    from libfs.extractors.weights import downloaded_file, fetch

    listed = describe(names or (["default"] if download else [*BACKBONES, *LIBRARIES]))
    for backbone in listed:
        if download:
            fetch(backbone)
    show_table(
        ["backbone", "features", "input", "weights", "licence", "downloaded"],
        (
            (
                b.name,
                f"{b.width:,}",
                b.view.size,
                b.architecture,
                licence(b),
                "yes" if b.weights or downloaded_file(b) else "no",
            )
            for b in listed
        ),
    )
    if not names and not download:
        show("")
        show_table(
            ["library", "features", "backbones"],
            (
                (name, f"{sum(b.width for b in members):,}", ", ".join(b.name for b in members))
                for name, members in LIBRARIES.items()
            ),
        )
        show("\nTagged timm names work too. ImageNet's non-commercial terms may extend to weights trained on it.")


def heads() -> None:
    """List the heads with their parameters."""
    from libfs.heads import HEADS

    for name, head in HEADS.items():
        defaults = {
            key: value
            for key, value in head().get_params().items()
            if key not in ("blocks", "calibrate", "random_state")
        }
        show(f"{name}{'  (transductive)' if head.transductive else ''}")
        show(f"    {(head.__doc__ or '').splitlines()[0]}")
        if defaults:
            show(f"    {'  '.join(f'{key}={value}' for key, value in defaults.items())}")


def datasets() -> None:
    """List the standard data sets, which are read from your own copy as NAME/SPLIT:FOLDER."""
    from libfs.data.datasets import DATASETS

    for name, dataset in DATASETS.items():
        show(f"{name}\n    layout: {dataset.layout}\n    splits: {', '.join(dataset.splits)}")


def cache(
    cache: Annotated[Path | None, Option(metavar="DIR", help="Default: $LIBFS_CACHE, else the user's.")] = None,
    verify: Annotated[bool, Option("--verify", help="Check every row, and delete damaged files.")] = False,
    compact: Annotated[bool, Option("--compact", help="Merge small files.")] = False,
    prune: Annotated[
        list[str] | None, Option(metavar="NAME", help="Delete the rows of a backbone or fingerprint, or `all`.")
    ] = None,
    older_than: Annotated[float, Option(metavar="DAYS", min=0, help="Prune only files written before then.")] = 0,
) -> None:
    """Show what the cache holds, or verify, compact or prune it.

    Example: libfs cache --prune resnet50 --older-than 90
    """
    from libfs.cache import maintenance
    from libfs.cache.store import default_cache_folder

    folder = cache or default_cache_folder()
    if older_than and not prune:
        raise LibfsError("--older-than goes with --prune NAME or --prune all.")
    if prune:
        say(f"Freed {maintenance.prune(folder, prune, older_than) / 1e6:,.1f} MB.")
    if verify:
        intact, damaged = maintenance.verify(folder)
        for path in damaged:
            say(f"Deleted {path}: it was damaged. Its images will be extracted again.")
        say(f"Verified: {intact:,} rows intact, {len(damaged)} files damaged.")
    if compact:
        maintenance.compact(folder)
    show(f"Cache: {folder}")
    show_table(
        ["backbone", "precision", "rows", "MB", "files", "fingerprint"],
        (
            (
                about.get("name", "(file traits)"),
                about.get("precision", ""),
                f"{rows:,}",
                f"{size / 1e6:,.1f}",
                files,
                name,
            )
            for name, about, rows, size, files in maintenance.usage(folder)
        ),
    )
