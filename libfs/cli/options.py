"""Options that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from libfs.atomic import check_output
from libfs.errors import LibfsError
from libfs.extractors.catalog import LIBRARIES

Sources = Annotated[
    list[str], Argument(metavar="SOURCE...", help="Folders, `path,label` CSV files, feature files or images.")
]
Library = Annotated[str | None, Option(metavar="NAME", help=f"A library of backbones: {', '.join(LIBRARIES)}.")]
Backbones = Annotated[
    list[str] | None,
    Option(
        "--backbone",
        metavar="NAME",
        help="A backbone, a tagged timm name, NAME=WEIGHTS_FILE or a file from `libfs train`. Repeatable.",
    ),
]
Cache = Annotated[
    Path | None, Option(metavar="DIR", help="The cache folder. Default: $LIBFS_CACHE, else the user's cache.")
]
Parameters = Annotated[
    list[str] | None, Option("--param", metavar="KEY=VALUE", help="Set a head's parameter. Repeatable.")
]
Voting = Annotated[str | None, Option("--ensemble", metavar="hard|soft", help="Fit the head once per backbone.")]
Seed = Annotated[int, Option(min=0, help="Seed for everything random.")]


def _settings(
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    precision: Annotated[str, Option(metavar="NAME", help="auto, float32, bfloat16 or float16.")] = "auto",
    batch_size: Annotated[int | None, Option(min=1, help="Images per forward pass.")] = None,
    max_megapixels: Annotated[float, Option(min=0, help="Skip larger images.")] = 300,
    cache: Cache = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
) -> Any:
    from libfs.extraction import Settings

    settings = Settings(
        not no_cache and (cache or True), device, precision, batch_size, int(max_megapixels * 1e6), not quiet
    )
    _ = settings.resolved_precision  # refuses a wrong device before any slow work
    return settings


def extracting(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the extraction options, which reach it as its `settings` argument."""
    shared = inspect.signature(_settings).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        settings = _settings(**{name: arguments.pop(name) for name in shared})
        command(settings=settings, **arguments)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "settings"]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def backbone_names(library: str | None, backbones: Sequence[str] | None) -> list[str] | None:
    return [*([library] if library else []), *(backbones or [])] or None


def parse_parameters(pairs: Sequence[str] | None) -> dict[str, Any]:
    """Values are read as JSON where they can be (1e-3, true, null), and are text otherwise."""
    parameters = {}
    for pair in pairs or ():
        key, has_value, value = pair.partition("=")
        if not has_value:
            raise LibfsError(f"--param takes KEY=VALUE, but got '{pair}'.")
        if key in ("blocks", "ensemble"):
            raise LibfsError(f"{key} cannot be set with --param.")
        try:
            parameters[key] = json.loads(value.lower().replace("none", "null"))
        except ValueError:
            try:
                parameters[key] = float(value)
            except ValueError:
                parameters[key] = value
    return parameters


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[str | Path | None]) -> None:
    """Refuse, before the long work, an output that cannot be written or that would replace an input."""
    taken = {Path(path).resolve() for path in inputs if path}
    for output in filter(None, outputs):
        check_output(output)
        if output.resolve() in taken and not output.is_char_device():
            raise LibfsError(f"this command already reads or writes {output}. Choose another name for the output.")
        taken.add(output.resolve())
