"""Options that several commands share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from libfs._support.outputs import OutputKind, check_output
from libfs.cli.shared import RARE
from libfs.errors import LibfsError
from libfs.extractors.catalog import LIBRARIES

Sources = Annotated[
    list[str],
    Argument(metavar="SOURCE...", help="Folders, label files, feature files, images or data sets."),
]
Library = Annotated[str | None, Option(metavar="NAME", help=f"A library of backbones: {', '.join(LIBRARIES)}.")]
Backbones = Annotated[
    list[str] | None,
    Option(
        "--backbone",
        metavar="NAME",
        help="See `libfs backbones`. Also NAME=WEIGHTS_FILE, or a file from `libfs train`. Repeatable.",
    ),
]
Classes = Annotated[
    list[str] | None,
    Option("--class", metavar="NAME[=DESCRIPTION]", help="A class, with examples or without. Repeatable."),
]
MultiLabel = Annotated[bool, Option("--multi-label", help="Images have any number of tags, in place of one class.")]
Parameters = Annotated[
    list[str] | None,
    Option("--param", metavar="KEY=VALUE", help="Set a head's parameter. Repeatable.", rich_help_panel=RARE),
]
Voting = Annotated[
    str | None, Option("--ensemble", metavar="hard|soft", help="Fit the head once per backbone.", rich_help_panel=RARE)
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model written by `libfs fit`.")]
GroupBy = Annotated[str | None, Option(metavar="COLUMN", help="A column, such as camera, whose groups stay whole.")]
UnknownLoss = Annotated[
    float | None,
    Option(metavar="SHARE", help="The share of known images that --unknown may reject: 0.05.", rich_help_panel=RARE),
]
Transductive = Annotated[
    bool, Option("--transductive", help="Let the images inform each other's answers.", rich_help_panel=RARE)
]
TrustPredictions = Annotated[
    bool, Option("--trust-predictions", help="Take a predictions file's labels as true.", rich_help_panel=RARE)
]
ByteOrderMark = Annotated[
    bool, Option("--bom", help="Start with a byte-order mark, for accents in Excel.", rich_help_panel=RARE)
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed for everything random.", rich_help_panel=RARE)]


def backbone_names(library: str | None, backbones: Sequence[str] | None) -> list[str] | None:
    return [*([library] if library else []), *(backbones or [])] or None


def parse_classes(declarations: Sequence[str] | None) -> dict[str, str | None] | None:
    """Each name with its description, if it has one."""
    pairs = (declaration.partition("=") for declaration in declarations or ())
    return {name: description or None for name, _, description in pairs} or None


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
