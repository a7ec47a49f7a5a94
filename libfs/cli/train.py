"""The `train` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import libfs
from libfs.cli import options
from libfs.cli.experiments import ClassFile
from libfs.cli.output import say, show
from libfs.cli.shared import Shared, with_shared_options
from libfs.extractors.scratch_names import SCRATCH_VIEWS
from libfs.training.catalog import METHODS


@with_shared_options
def train(
    shared: Shared,
    sources: options.Sources,
    method: Annotated[str, Option(metavar="NAME", help=f"{', '.join(METHODS)}.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The learner file to write.")],
    backbones: Annotated[
        list[str] | None,
        Option("--backbone", metavar="NAME", help=f"From scratch: {', '.join(SCRATCH_VIEWS)}. Or any pretrained one."),
    ] = None,
    classes: ClassFile = None,
    val_classes: Annotated[Path | None, Option(metavar="FILE", help="Select the best model on these classes.")] = None,
    val_sources: Annotated[
        list[str] | None, Option("--val-source", metavar="SOURCE", help="Validate on another source. Repeatable.")
    ] = None,
    ways: Annotated[int, Option(help="Classes per training episode.")] = 5,
    shots: Annotated[int, Option(help="Labelled images per class.")] = 1,
    queries: Annotated[int | None, Option(help="Queries per class. Default: up to 16.")] = None,
    episodes: Annotated[int | None, Option(help="Episodes, or the baselines' batches. Default: the paper's.")] = None,
    epochs: Annotated[float | None, Option(help="For the baselines, in place of --episodes.")] = None,
    learning_rate: Annotated[float | None, Option(help="A pretrained backbone learns at a tenth of it.")] = None,
    stages: Annotated[int | None, Option(help="Train only the backbone's last N stages. 0 freezes it.")] = None,
    size: Annotated[int | None, Option(help="The input's side in pixels. Default: the backbone's.")] = None,
    crop: Annotated[bool | None, Option(help="Take the image's centre, or squash the whole of it.")] = None,
    augment: Annotated[
        bool | None, Option(help="Random crops, colours and flips. Default: on, but for conv4s.")
    ] = None,
    rotate: Annotated[bool | None, Option(help="Add quarter turns as classes. Default: for conv4s.")] = None,
    parameters: Annotated[
        list[str] | None, Option("--param", metavar="KEY=VALUE", help="Any other setting of the recipe. Repeatable.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the learning curve: .png, .svg or .pdf.")] = None,
    seed: options.Seed = 0,
) -> None:
    """Train a backbone or a meta-learner, for --backbone or --learner.

    The same command resumes a run that was stopped.

    Example: libfs train birds/ --method protonet --backbone resnet18 --stages 1 --episodes 2000 -o birds.learner
    """
    from libfs._support.plot_files import PLOT, plot_format
    from libfs.extractors.trained import LEARNER_FILE
    from libfs.training.plots import plot_learning_curve
    from libfs.training.recipe import check_request

    weights = [name.rpartition("=")[2] for name in backbones or () if Path(name.rpartition("=")[2]).is_file()]
    outputs = [(output, LEARNER_FILE.output_kind), (plot, PLOT)]
    options.check_outputs(outputs, [*sources, *(val_sources or ()), classes, val_classes, *weights])
    if plot:
        plot_format(plot)
    recipe: dict[str, Any] = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes, "epochs": epochs}
    recipe |= {"learning_rate": learning_rate, "stages": stages, "size": size, "crop": crop}
    recipe |= {"augment": augment, "rotate": rotate, "seed": seed}
    extra = options.parse_parameters(parameters)
    check_request(method, extra)  # or `--param output=x` would pass for one of `train`'s own arguments
    learner = libfs.train(
        shared.read_each(sources),
        method,
        backbones,
        output=output,
        classes=classes,
        val_classes=val_classes,
        val_sources=shared.read_each(val_sources) if val_sources else None,
        on_check=(lambda point: say(_describe(method, point))) if shared.settings["progress"] else None,
        **shared.settings | recipe | extra,
    )
    if plot:
        plot_learning_curve(learner, plot)
    show(f"Kept the model of {_describe(method, learner.training['selected'])}. Wrote {output}")


def _describe(method: str, point: dict[str, Any]) -> str:
    pretraining = METHODS[method].kind == "pretraining"
    text = f"{'batch' if pretraining else 'episode'} {point['episode']:,}: loss {point['loss']:.3f}"
    text += f", training accuracy {point['accuracy']:.1f}%"
    if (score := point.get("validation")) is None:
        return text
    return f"{text}, validation " + (f"Davies-Bouldin index {score:.3f}" if pretraining else f"accuracy {score:.1f}%")
