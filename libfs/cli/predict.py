"""`predict` and `evaluate`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import libfs
from libfs._support.plot_files import PLOT, plot_format
from libfs._support.report_files import CONFUSION_CSV, EVALUATION_JSON
from libfs.cli import options
from libfs.cli.output import say, show, write_text
from libfs.cli.shared import RARE, Shared, with_shared_options
from libfs.errors import LibfsError

if TYPE_CHECKING:
    from libfs.model import Record


@with_shared_options
def predict(
    shared: Shared,
    model_file: options.ModelFile,
    sources: options.Sources,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .csv or .jsonl file, or .json for MegaDetector. Default: standard output."),
    ] = None,
    unknown: Annotated[bool, Option("--unknown", help="Leave the label empty for unfamiliar images.")] = False,
    min_confidence: Annotated[
        float | None, Option(metavar="P", help="Leave the label empty below this confidence, such as 0.9.")
    ] = None,
    copy_to: Annotated[Path | None, Option(metavar="DIR", help="Copy the images into a folder per class.")] = None,
    link_to: Annotated[Path | None, Option(metavar="DIR", help="Link the images into a folder per class.")] = None,
    tiles: Annotated[int | None, Option(metavar="PIXELS", help="Classify each image as a grid of boxes.")] = None,
    unknown_loss: options.UnknownLoss = None,
    transductive: options.Transductive = False,
    top_k: Annotated[int, Option(min=1, help="How many of the likeliest classes to list.", rich_help_panel=RARE)] = 2,
    all_probabilities: Annotated[
        bool, Option("--all-probabilities", help="Add a column p:CLASS per class.", rich_help_panel=RARE)
    ] = False,
    jsonl: Annotated[
        bool, Option("--jsonl", help="Write JSON Lines, whatever the output's name.", rich_help_panel=RARE)
    ] = False,
    bom: options.ByteOrderMark = False,
) -> None:
    """Classify images, with confidence, runner-up and nearest example.

    Example: libfs predict species.model card07/ --unknown -o out.csv
    """
    from libfs.labelling.detections import CLASSIFIED_DETECTIONS, is_detector_file
    from libfs.labelling.records import PREDICTIONS
    from libfs.model.doubtful import DOUBTFUL, UNKNOWN
    from libfs.model.estimation import RunningEstimate

    table = libfs.read_source(shared.read_each(sources))
    writes_back = is_detector_file(table) and str(output).lower().endswith(".json") and not (jsonl or tiles)
    options.check_outputs([(output, CLASSIFIED_DETECTIONS if writes_back else PREDICTIONS)], [model_file, *sources])
    model = _load_model(model_file, shared, transductive)
    rejection = unknown if unknown_loss is None else unknown_loss
    running = RunningEstimate(model)
    records = model.classify(
        table,
        unknown=rejection,
        min_confidence=min_confidence,
        top_k=top_k,
        all_probabilities=all_probabilities,
        tiles=tiles,
        on_batch=running.hold,
    )
    records = running.watch(records)
    for folder, link in ((copy_to, False), (link_to, True)):
        if folder:
            from libfs.labelling.sorting import check_sorting_folder, sorting

            check_sorting_folder(folder, sources)
            records = sorting(records, folder, link=link)
    counts: Counter[str | None] = Counter()
    if output and writes_back:
        total = libfs.save_detections(_counting(records, counts), table, output)
    else:
        total = libfs.save_records(_counting(records, counts), output, jsonl=jsonl, bom=bom)
    shared.sum_up()
    if estimate := running.result():
        say(repr(estimate))
    if rejection or (len(model.classes_) == 1 and not model.multi_label):
        say(f"Unknown: {counts[UNKNOWN]:,} of {total:,} images.")
    if min_confidence is not None:
        say(f"Doubtful, and left for a person: {counts[DOUBTFUL]:,} of {total:,} images.")
    if output:
        say(f"Wrote {total:,} predictions to {output}")


@with_shared_options
def evaluate(
    shared: Shared,
    model_file: options.ModelFile,
    source: Annotated[str, Argument(metavar="SOURCE", help="Labelled images: a folder, label file or feature file.")],
    cv: Annotated[bool, Option("--cv", help="Refit the model's head on folds of SOURCE.")] = False,
    unknown: Annotated[
        bool, Option("--unknown", help="Score --unknown, on labels that the model lacks and on status `none`.")
    ] = False,
    group_by: options.GroupBy = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the confusions and reliability, or curves.")] = None,
    confusion: Annotated[Path | None, Option(metavar="FILE", help="Write the confusion matrix as CSV.")] = None,
    json_file: Annotated[Path | None, Option("--json", metavar="FILE", help="Write every figure.")] = None,
    folds: Annotated[int, Option(min=2, help="The most folds for --cv.", rich_help_panel=RARE)] = 5,
    unknown_loss: options.UnknownLoss = None,
    transductive: options.Transductive = False,
    trust_predictions: options.TrustPredictions = False,
) -> None:
    """Measure a model on labelled images.

    Example: libfs evaluate species.model checked.csv --group-by camera --plot quality.png
    """
    from libfs.model.metrics import Evaluation

    outputs = [(plot, PLOT), (confusion, CONFUSION_CSV), (json_file, EVALUATION_JSON)]
    options.check_outputs(outputs, [model_file, source])
    if plot:
        plot_format(plot)
    model, table = _load_model(model_file, shared, transductive), shared.read(source)
    if confusion and (model.multi_label or len(model.classes_) == 1):
        raise LibfsError("a model of tags, or of one class, has no confusion matrix. Use --json or --plot.")
    table = table.trusted() if trust_predictions else table
    rejection = unknown if unknown_loss is None else unknown_loss
    found = libfs.evaluate(model, table, cv=folds if cv else None, unknown=rejection, group_by=group_by)
    shared.sum_up()
    show(repr(found))
    write_text(json_file, EVALUATION_JSON, found.to_json)
    if isinstance(found, Evaluation):
        write_text(confusion, CONFUSION_CSV, found.confusion_table().to_csv)
    if plot:
        from libfs.model.plots import plot_evaluation

        plot_evaluation(found, plot)


def _load_model(path: Path, shared: Shared, transductive: bool) -> "libfs.FewShotClassifier":
    model = libfs.load(path, **shared.settings)
    if transductive:
        return model.as_transductive()
    if model.head_.transductive:
        raise LibfsError(
            f"the head of {path} is transductive: each answer depends on the other images. "
            "Add --transductive to accept that."
        )
    return model


def _counting(records: Iterable["Record"], counts: Counter[str | None]) -> Iterator["Record"]:
    """Counts the records by their reason for having no label."""
    from libfs.model.doubtful import reason_of

    for record in records:
        counts[reason_of(record)] += 1
        yield record
