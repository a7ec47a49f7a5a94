"""Commands around a fitted model: `evaluate`, `review` and `suggest`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from libfs._support.plot_files import PLOT, plot_format
from libfs._support.report_files import CONFUSION_CSV, EVALUATION_JSON
from libfs.cli import options
from libfs.cli.output import say, show, tallied, write_text

if TYPE_CHECKING:
    from libfs.features.passes import Settings


@options.extracting
def evaluate(
    settings: "Settings",
    model_file: options.ModelFile,
    source: Annotated[str, Argument(metavar="SOURCE", help="Labelled images: a folder, CSV file or feature file.")],
    cv: Annotated[bool, Option("--cv", help="Refit the model's head on folds of SOURCE.")] = False,
    folds: Annotated[int, Option(min=2, help="The most folds for --cv.")] = 5,
    group_by: options.GroupBy = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the confusion matrix and reliability.")] = None,
    confusion: Annotated[Path | None, Option(metavar="FILE", help="Write the confusion matrix as CSV.")] = None,
    json_file: Annotated[Path | None, Option("--json", metavar="FILE", help="Write every figure.")] = None,
    transductive: options.Transductive = False,
    trust_predictions: options.TrustPredictions = False,
) -> None:
    """Measure a model on labelled images.

    Example: libfs evaluate species.model checked.csv --group-by camera --plot quality.png
    """
    from libfs.data.inputs import read_source
    from libfs.model import evaluation

    options.check_outputs(
        [(plot, PLOT), (confusion, CONFUSION_CSV), (json_file, EVALUATION_JSON)], [model_file, source]
    )
    if plot:
        from libfs.model.plots import plot_evaluation

        plot_format(plot)
    model, opened = options.load_model(model_file, settings, transductive), read_source(source)
    with tallied() as tally:
        opened = opened.trusted() if trust_predictions else opened
        found = evaluation.evaluate(model, opened, cv=folds if cv else None, group_by=group_by, tally=tally)
    show(repr(found))
    write_text(json_file, EVALUATION_JSON, found.to_json)
    write_text(confusion, CONFUSION_CSV, lambda: found.confusion_table().to_csv())
    if plot:
        plot_evaluation(found, plot)


def review(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="A file written by `libfs predict`.")],
    output: Annotated[Path, Option("--output", "-o", metavar="PAGE.html", help="The page to write.")],
    limit: Annotated[int, Option(min=1, help="About how many images to show.")] = 1500,
) -> None:
    """Write an offline page for confirming and correcting labels.

    Example: libfs review out.csv -o review.html
    """
    from libfs.labelling.review import REVIEW_PAGE
    from libfs.labelling.review import review as write_page

    options.check_outputs([(output, REVIEW_PAGE)], [predictions])
    page = write_page(predictions, output, limit=limit, progress=True)
    if page.missing:
        say(f"{len(page.missing):,} images have no thumbnail because they cannot be read, such as {page.missing[0]}.")
    show(f"Wrote {output}, with {page.shown:,} of {page.total:,} predictions. Open it in a browser.")


@options.extracting
def suggest(
    settings: "Settings",
    model_file: options.ModelFile,
    sources: options.Sources,
    count: Annotated[int, Option("--count", "-n", help="How many images to suggest.")] = 30,
    output: Annotated[Path | None, Option("--output", "-o", help="The CSV file. Default: standard output.")] = None,
    bom: options.ByteOrderMark = False,
) -> None:
    """List the images most worth labelling next, as a CSV to fill in.

    Example: libfs suggest species.model card07/ -n 30 -o todo.csv
    """
    from libfs.labelling import suggestions
    from libfs.labelling.records import SUGGESTIONS, save_records
    from libfs.model.classifier import load

    options.check_outputs([(output, SUGGESTIONS)], [model_file, *sources])
    model = load(model_file, **asdict(settings))
    with tallied() as tally:
        written = save_records(suggestions.suggest(model, sources, count, tally=tally), output, bom=bom)
    if output:
        say(f"Wrote {written} suggestions to {output}. Fill in its `label` column, and add it to `libfs fit`.")
