"""Commands that show what there is: `backbones`, `heads` and `cache`."""

from typing import Annotated

from typer import Argument, Option

from libfs.cli import options
from libfs.cli.output import show, show_table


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
        if download and backbone.weights is None:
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
        defaults = {key: value for key, value in head().get_params().items() if key not in ("blocks", "device")}
        show(f"{name}{'  (transductive)' if head.transductive else ''}")
        show(f"    {(head.__doc__ or '').splitlines()[0]}")
        if defaults:
            show(f"    {'  '.join(f'{key}={value}' for key, value in defaults.items())}")


def cache(cache: options.Cache = None) -> None:
    """Show where the cache is, and what it holds."""
    from libfs.cache.store import default_cache_folder
    from libfs.cache.usage import usage

    folder = cache or default_cache_folder()
    show(f"Cache: {folder}")
    show_table(
        ["backbone", "precision", "rows", "MB", "fingerprint"],
        (
            (
                part.description.get("name", "(file keys)"),
                part.description.get("precision", ""),
                f"{part.rows:,}",
                f"{part.size / 1e6:,.1f}",
                part.fingerprint,
            )
            for part in usage(folder)
        ),
    )
