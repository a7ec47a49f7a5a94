"""The options that every command that reads images has, and their place in its help."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from libfs._support.startup import quick_imports
from libfs.cli.output import say
from libfs.data.tally import Tally, list_counts

if TYPE_CHECKING:
    from libfs.data.table import ImageTable

RARE = "Rarely needed"
_LABEL_FILES = "For a label file that is unclear"
_RUNNING = "How images are processed"


@dataclass
class Shared:
    """`settings` are keywords for the library, and `reading` those of `libfs.read_source`."""

    settings: dict[str, Any]
    reading: dict[str, Any]
    tally: Tally

    def read(self, source: str) -> "ImageTable":
        from libfs import read_source

        return read_source(source, **self.reading, tally=self.tally)

    def read_each(self, sources: Sequence[str]) -> list["ImageTable"]:
        return [self.read(source) for source in sources]

    def sum_up(self) -> None:
        tally = self.tally
        parts = [f"{tally.computed:,} extracted", f"{tally.reused:,} already stored"]
        if tally.skipped:
            parts.append(f"{len(tally.skipped):,} skipped")
        left_out = list_counts(tally.left_out)
        say(f"Images: {', '.join(parts)}." + (f" Left out: {left_out}." if left_out else ""))


def _option(group: str, help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=group, **more)


def _shared(
    path_column: Annotated[
        list[str] | None, _option(_LABEL_FILES, "The column of images. Twice: folder, then file.", metavar="NAME")
    ] = None,
    label_column: Annotated[str | None, _option(_LABEL_FILES, "The column of labels.", metavar="NAME")] = None,
    image_root: Annotated[
        Path | None, _option(_LABEL_FILES, "The folder that paths start from.", metavar="DIR")
    ] = None,
    encoding: Annotated[str | None, _option(_LABEL_FILES, "Such as cp1251. Default: detected.", metavar="NAME")] = None,
    device: Annotated[str, _option(_RUNNING, "auto, cpu, cuda, cuda:0,cuda:1 or mps.", metavar="NAME")] = "auto",
    precision: Annotated[str, _option(_RUNNING, "auto, float32, bfloat16, float16 or int8.", metavar="NAME")] = "auto",
    batch_size: Annotated[int | None, _option(_RUNNING, "Images per forward pass.", min=1)] = None,
    max_megapixels: Annotated[float, _option(_RUNNING, "Skip larger images.", min=0, max=10**6)] = 300,
    pixel_range: Annotated[
        tuple[float, float] | None,
        _option(_RUNNING, "Black and white in 16-bit and float images. Default: found.", metavar="LOW HIGH"),
    ] = None,
    cache: Annotated[Path | None, _option(_RUNNING, "Default: $LIBFS_CACHE, else the user's.", metavar="DIR")] = None,
    no_cache: Annotated[bool, _option(_RUNNING, "Neither read nor write the cache.", "--no-cache")] = False,
    ray: Annotated[str | None, _option(_RUNNING, "Spread the work over Ray.", metavar="local|ADDRESS")] = None,
    quiet: Annotated[bool, _option(_RUNNING, "Show no progress.", "--quiet", "-q")] = False,
) -> Shared:
    settings = {
        "cache": not no_cache and (cache or True),
        "device": device,
        "precision": precision,
        "batch_size": batch_size,
        "max_pixels": int(max_megapixels * 1e6),
        "pixel_range": pixel_range,
        "progress": not quiet,
        "ray": ray,
    }
    reading = {"path_column": path_column, "label_column": label_column, "image_root": image_root, "encoding": encoding}
    return Shared(settings, reading, Tally(say))


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those options, which reach it as its first argument."""
    shared_parameters = inspect.signature(_shared).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        shared = _shared(**{name: arguments.pop(name) for name in shared_parameters})
        with quick_imports():
            import torch  # noqa: F401
        command(shared, **arguments)

    _, *command_parameters = inspect.signature(command).parameters.values()
    parameters = [*command_parameters, *shared_parameters.values()]
    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


class GroupedCommand(TyperCommand):
    """Plain help with the options in groups. Typer groups them only in its slower, boxed help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": [], RARE: []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                plain = "Arguments" if parameter.param_type_name == "argument" else "Options"
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or plain, []).append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
