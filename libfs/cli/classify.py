"""The main job: `extract`, `fit` and `predict`."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from libfs.cli import options
from libfs.cli.output import destination, say, show, show_table, tallied
from libfs.errors import LibfsError

if TYPE_CHECKING:
    from libfs.extraction import Settings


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
    from libfs.features import choose_backbones, stream_rows, write_features
    from libfs.sources import read_source

    if output is None and not settings.cache:
        raise LibfsError("with --no-cache and no -o, the features would go nowhere.")
    options.check_outputs([output], sources)
    opened = [read_source(source) for source in sources]
    chosen = choose_backbones(options.backbone_names(library, backbones), opened)
    if not draft:
        chosen = tuple(replace(backbone, view=replace(backbone.view, draft=False)) for backbone in chosen)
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
    seed: options.Seed = 0,
) -> None:
    """Learn classes from labelled images, and write a model.

    Example: libfs fit labelled/ -o species.model
    """
    from libfs.classifier import FewShotClassifier
    from libfs.features import choose_backbones, load_labelled
    from libfs.heads.estimator import check_class_count
    from libfs.sources import read_source

    options.check_outputs([output], [*sources, learner])
    opened = [read_source(source) for source in sources]
    classes = {label for source in opened for label in source.labelled().labels}
    check_class_count(classes)
    names, head_params = options.backbone_names(library, backbones), options.parse_parameters(parameters)
    model = FewShotClassifier(names or "default", head, ensemble, head_params, seed, learner, **asdict(settings))
    chosen = model.learner_for(len(classes)).backbones if learner else choose_backbones(names, opened)
    model.make_head(chosen)  # refuses a wrong head or parameter before the extraction
    with tallied() as tally:
        rows = load_labelled(opened, chosen, settings, tally)
    model.fit_features(rows.features, rows.labels, chosen).save(output)
    show_table(["class", "images"], sorted(Counter(rows.labels).items()))
    show(
        f"\nFitted {learner or head} on {len(rows.labels):,} images of {len(model.classes_):,} classes. Wrote {output}"
    )


@options.extracting
def predict(
    settings: "Settings",
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A model written by `libfs fit`.")],
    sources: options.Sources,
    output: Annotated[Path | None, Option("--output", "-o", help="The CSV file. Default: standard output.")] = None,
    transductive: Annotated[bool, Option("--transductive", help="Let the images inform each other's answers.")] = False,
    bom: Annotated[bool, Option("--bom", help="Start with a byte-order mark, for accents in Excel.")] = False,
) -> None:
    """Classify images, as CSV: path, label, confidence and runner-up.

    Example: libfs predict species.model card07/ -o out.csv
    """
    from libfs.classifier import load
    from libfs.features import stream_rows
    from libfs.predictions import predict_rows, write_csv
    from libfs.sources import read_source

    options.check_outputs([output], [model_file, *sources])
    model = load(model_file, **asdict(settings))
    if transductive:
        model = model.as_transductive()
    elif model.head_.transductive:
        raise LibfsError(
            f"the head of {model_file} is transductive: each answer depends on the other images. "
            "Add --transductive to accept that."
        )
    opened = [read_source(source) for source in sources]
    with tallied() as tally, destination(output) as file:
        predictions = predict_rows(model.head_, stream_rows(opened, model.backbones_, settings, tally))
        count = write_csv(file, predictions, model.classes_, folder=str(output.parent) if output else ".", bom=bom)
    if output:
        say(f"Wrote {count:,} predictions to {output}")
