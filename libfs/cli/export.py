"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import libfs
from libfs.cli import options
from libfs.cli.output import show


def export(
    model: options.ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    int8: Annotated[bool, Option("--int8", help="Run the transformers in 8-bit integers: smaller and faster.")] = False,
    unknown: Annotated[bool, Option(help="Include the unknown rule, with the labelled images' features.")] = True,
    unknown_loss: options.UnknownLoss = None,
) -> None:
    """Write a model as one ONNX file, which runs without torch.

    It takes `image`, uint8 [height, width, 3], and gives `probabilities` and `unknown`.

    Example: libfs export species.model -o species.onnx
    """
    from libfs.model.export import EXPORTED_MODEL

    options.check_outputs([(output, EXPORTED_MODEL)], [model])
    rejection = unknown_loss if unknown and unknown_loss is not None else unknown
    libfs.load(model, device="cpu").export(output, int8=int8, unknown=rejection)
    show(f"Wrote {output}")
