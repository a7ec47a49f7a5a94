"""The main job: `extract`, `fit` and `predict`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from libfs.cli import options
from libfs.cli.output import say, show, tallied
from libfs.errors import LibfsError
from libfs.model import Record

if TYPE_CHECKING:
    from libfs.features.passes import Settings


@options.extracting
def extract(
    settings: "Settings",
    sources: options.Sources,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write a portable feature file.")] = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
    draft: Annotated[bool, Option(help="Decode large JPEGs at a reduced size.")] = True,
) -> None:
    """Turn images into features, in the cache or a feature file.

    Example: libfs extract birds/ --backbone resnet50 -o birds.h5
    """
    from libfs.cache.feature_file import FEATURE_FILE
    from libfs.data.inputs import read_sources
    from libfs.features.rows import choose_backbones, stream_rows
    from libfs.features.stored import write_features

    if output is None and not settings.cache:
        raise LibfsError("with --no-cache and no -o, the features would go nowhere.")
    options.check_outputs([(output, FEATURE_FILE)], sources)
    opened = read_sources(sources)
    chosen = choose_backbones(options.backbone_names(library, backbones), opened)
    if not draft:
        chosen = tuple(backbone.without_draft() for backbone in chosen)
    with tallied() as tally:
        if output is None:
            for _ in stream_rows(opened, chosen, settings, tally):
                pass
        else:
            count = write_features(output, opened, chosen, settings, tally)
            show(f"Wrote {count:,} images x {sum(backbone.width for backbone in chosen):,} features to {output}")


@options.extracting
def fit(
    settings: "Settings",
    sources: options.Sources,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    head: Annotated[str, Option(metavar="NAME", help="See `libfs heads`.")] = "auto",
    ensemble: options.Voting = None,
    parameters: options.Parameters = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
    learner: Annotated[
        Path | None, Option(metavar="FILE", help="A file from `libfs train`, in place of the backbones and head.")
    ] = None,
    group_by: options.GroupBy = None,
    trust_predictions: options.TrustPredictions = False,
    seed: options.Seed = 0,
) -> None:
    """Learn classes from labelled images, and write a model.

    A later source overrides an earlier one's labels.

    Example: libfs fit labelled/ corrections.csv -o species.model
    """
    from libfs import FewShotClassifier
    from libfs.data.inputs import read_sources
    from libfs.model.file import MODEL_FILE

    options.check_outputs([(output, MODEL_FILE.output_kind)], [*sources, learner])
    opened = [source.trusted() if trust_predictions else source for source in read_sources(sources)]
    names, head_params = options.backbone_names(library, backbones), options.parse_parameters(parameters)
    model = FewShotClassifier(names or "default", head, ensemble, head_params, seed, learner, **asdict(settings))
    with tallied() as tally:
        model.fit_sources(opened, group_by=group_by, tally=tally).save(output)
    show(repr(model.summary_))
    images, classes = len(model.examples_.paths), len(model.classes_)
    show(f"\nFitted {learner or head} on {images:,} images of {classes:,} classes. Wrote {output}")


@options.extracting
def predict(
    settings: "Settings",
    model_file: options.ModelFile,
    sources: options.Sources,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .jsonl file. Default: standard output.")
    ] = None,
    unknown: Annotated[bool, Option("--unknown", help="Leave the label empty for unfamiliar images.")] = False,
    unknown_loss: Annotated[
        float | None,
        Option(metavar="SHARE", help="The share of known images that --unknown may reject. Default: 0.05."),
    ] = None,
    transductive: options.Transductive = False,
    top_k: Annotated[int, Option(min=1, help="How many of the likeliest classes to list.")] = 2,
    all_probabilities: Annotated[bool, Option("--all-probabilities", help="Add a column p:CLASS per class.")] = False,
    jsonl: Annotated[bool, Option("--jsonl", help="Write JSON Lines, whatever the output's name.")] = False,
    bom: options.ByteOrderMark = False,
    copy_to: Annotated[Path | None, Option(metavar="DIR", help="Copy the images into a folder per class.")] = None,
    link_to: Annotated[Path | None, Option(metavar="DIR", help="Link the images into a folder per class.")] = None,
) -> None:
    """Classify images, with confidence, runner-up and nearest example.

    Example: libfs predict species.model card07/ --unknown -o out.csv
    """
    from libfs.labelling.records import PREDICTIONS, save_records
    from libfs.labelling.sorting import check_sorting_folder, sorting

    options.check_outputs([(output, PREDICTIONS)], [model_file, *sources])
    folders = [(folder, link) for folder, link in ((copy_to, False), (link_to, True)) if folder]
    for folder, _ in folders:
        check_sorting_folder(folder, sources)
    model = options.load_model(model_file, settings, transductive)
    labelled: Counter[bool] = Counter()

    def counting(records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            labelled[record["label"] is not None] += 1
            yield record

    with tallied() as tally:
        rejection = unknown if unknown_loss is None else unknown_loss
        records = model.classify(
            sources, unknown=rejection, top_k=top_k, all_probabilities=all_probabilities, tally=tally
        )
        for folder, link in folders:
            records = sorting(records, folder, link=link)
        count = save_records(counting(records), output, jsonl=jsonl, bom=bom)
    if rejection:
        say(f"Unknown: {labelled[False]:,} of {count:,} images.")
    if output:
        say(f"Wrote {count:,} predictions to {output}")
