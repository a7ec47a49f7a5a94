"""Options that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from libfs._support.outputs import OutputKind, check_output
from libfs._support.startup import quick_imports
from libfs.errors import LibfsError
from libfs.extractors.catalog import LIBRARIES

if TYPE_CHECKING:
    from libfs.features.passes import Settings
    from libfs.model.classifier import FewShotClassifier

Sources = Annotated[
    list[str],
    Argument(metavar="SOURCE...", help="Folders, `path,label` CSV files, feature files, images or data sets."),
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
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model written by `libfs fit`.")]
GroupBy = Annotated[str | None, Option(metavar="COLUMN", help="A CSV column, such as camera, whose groups stay whole.")]
Transductive = Annotated[bool, Option("--transductive", help="Let the images inform each other's answers.")]
TrustPredictions = Annotated[bool, Option("--trust-predictions", help="Take a predictions file's labels as true.")]
ByteOrderMark = Annotated[bool, Option("--bom", help="Start with a byte-order mark, for accents in Excel.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed for everything random.")]


def _settings(
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:0,cuda:1 or mps.")] = "auto",
    precision: Annotated[str, Option(metavar="NAME", help="auto, float32, bfloat16 or float16.")] = "auto",
    batch_size: Annotated[int | None, Option(min=1, help="Images per forward pass.")] = None,
    max_megapixels: Annotated[float, Option(min=0, max=10**6, help="Skip larger images.")] = 300,
    cache: Cache = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")] = False,
    ray: Annotated[str | None, Option(metavar="local|ADDRESS", help="Spread the work over Ray.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
) -> Any:
    with quick_imports():
        from libfs.features.passes import Settings

    settings = Settings(
        cache=not no_cache and (cache or True),
        device=device,
        precision=precision,
        batch_size=batch_size,
        max_pixels=int(max_megapixels * 1e6),
        progress=not quiet,
        ray=ray,
    )
    if not ray:
        _ = settings.resolved_precision  # refuses a wrong device before any slow work
    return settings


def extracting(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the extraction options, which reach it as its `settings` argument."""
    shared = inspect.signature(_settings).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        settings = _settings(**{name: arguments.pop(name) for name in shared})
        if not settings.ray:
            return command(settings=settings, **arguments)
        from libfs.features.cluster import connected, joblib_on_ray

        with connected(settings) as settings, joblib_on_ray():
            return command(settings=settings, **arguments)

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


def load_model(path: Path, settings: "Settings", transductive: bool) -> "FewShotClassifier":
    from libfs import load

    model = load(path, **asdict(settings))
    if transductive:
        return model.as_transductive()
    if model.head_.transductive:
        raise LibfsError(
            f"the head of {path} is transductive: each answer depends on the other images. "
            "Add --transductive to accept that."
        )
    return model


def check_outputs(outputs: Sequence[tuple[Path | None, OutputKind]], inputs: Sequence[str | Path | None]) -> None:
    """Refuse, before the long work, an output that cannot be written or that would replace something of value."""
    taken = {Path(path).resolve() for path in inputs if path}
    for output, kind in outputs:
        if output is None:
            continue
        if output.resolve() in taken and not output.is_char_device() and not output.is_dir():
            raise LibfsError(f"this command already reads or writes {output}. Choose another name for the output.")
        check_output(output, kind)
        taken.add(output.resolve())
