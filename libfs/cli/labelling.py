"""`review` and `suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import libfs
from libfs.cli import options
from libfs.cli.output import say, show
from libfs.cli.shared import Shared, with_shared_options
from libfs.errors import LibfsError


def review(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="A file written by `libfs predict`.")],
    output: Annotated[Path, Option("--output", "-o", metavar="PAGE.html", help="The page to write.")],
    limit: Annotated[int, Option(min=1, help="About how many images to show.")] = 1500,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Start with the answers of an earlier corrections.csv.")
    ] = None,
) -> None:
    """Write an offline page for confirming and correcting labels.

    Example: libfs review out.csv -o review.html
    """
    from libfs.labelling.review import REVIEW_PAGE

    options.check_outputs([(output, REVIEW_PAGE)], [predictions, labels])
    page = libfs.review(predictions, output, limit=limit, labels=labels, progress=True)
    if page.missing:
        say(f"{len(page.missing):,} images have no picture because they cannot be read, such as {page.missing[0]}.")
    show(f"Wrote {output}, with {page.shown:,} of {page.total:,} predictions. Open it in a browser.")


@with_shared_options
def suggest(
    shared: Shared,
    sources: Annotated[
        list[str], Argument(metavar="[MODEL] SOURCE...", help="A model, if you have one, then the images.")
    ],
    count: Annotated[int, Option("--count", "-n", help="How many images to suggest.")] = 30,
    output: Annotated[Path | None, Option("--output", "-o", help="The CSV file. Default: standard output.")] = None,
    classes: options.Classes = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
    bom: options.ByteOrderMark = False,
) -> None:
    """List the images most worth labelling next, as a CSV to fill in.

    It works with a model, with class names, or from nothing.

    Example: libfs suggest species.model card07/ -n 30 -o todo.csv
    """
    from libfs.labelling.records import SUGGESTIONS

    options.check_outputs([(output, SUGGESTIONS)], sources)
    model, settings = None, shared.settings
    if _is_meant_as_model(Path(sources[0])):
        model_file, *sources = sources
        model, settings = libfs.load(model_file, **settings), {}
        if not sources:
            raise LibfsError(f"{model_file} is a model. Give the images to choose from after it.")
    names, library_names = options.parse_classes(classes), options.backbone_names(library, backbones)
    records = libfs.suggest(
        model, shared.read_each(sources), count, class_names=names, library=library_names, **settings
    )
    written = libfs.save_records(records, output, bom=bom)
    shared.sum_up()
    if output:
        say(f"Wrote {written} suggestions to {output}. Fill in its `label` column, and add it to `libfs fit`.")


def _is_meant_as_model(path: Path) -> bool:
    """By its content. The name counts too, so that a missing or damaged model is reported as one."""
    from libfs.model.file import MODEL_FILE

    if path.is_file() and MODEL_FILE.output_kind.recognises(path):
        return True
    return path.suffix == ".model" and not path.is_dir()
