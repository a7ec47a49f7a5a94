"""`extract` and `fit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import libfs
from libfs.cli import options
from libfs.cli.output import show
from libfs.cli.shared import RARE, Shared, with_shared_options


@with_shared_options
def extract(
    shared: Shared,
    sources: options.Sources,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write a portable feature file.")] = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
    views: Annotated[bool, Option(help="Store extra views of some labelled images, for `fit`.")] = True,
    draft: Annotated[bool, Option(help="Decode large JPEGs at a reduced size.", rich_help_panel=RARE)] = True,
) -> None:
    """Turn images into features, in the cache or a feature file.

    Example: libfs extract birds/ --backbone resnet50 -o birds.h5
    """
    from libfs.cache.feature_file import FEATURE_FILE

    options.check_outputs([(output, FEATURE_FILE)], sources)
    names = options.backbone_names(library, backbones)
    count, width = libfs.extract(
        shared.read_each(sources), output, library=names, draft=draft, views=views, **shared.settings
    )
    if output:
        show(f"Wrote {count:,} images x {width:,} features to {output}")
    shared.sum_up()


@with_shared_options
def fit(
    shared: Shared,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[SOURCE]...", help="Labelled folders, label files or feature files."),
    ] = None,
    classes: options.Classes = None,
    multi_label: options.MultiLabel = False,
    names: Annotated[bool, Option(help="Let the meaning of the class names count.")] = True,
    views: Annotated[bool, Option(help="Also learn from turned, mirrored and cropped examples.")] = True,
    prune: Annotated[bool, Option(help="Drop a backbone that this task does not need.", rich_help_panel=RARE)] = True,
    library: options.Library = None,
    backbones: options.Backbones = None,
    group_by: options.GroupBy = None,
    head: Annotated[str, Option(metavar="NAME", help="See `libfs heads`.", rich_help_panel=RARE)] = "auto",
    ensemble: options.Voting = None,
    parameters: options.Parameters = None,
    learner: Annotated[
        Path | None,
        Option(metavar="FILE", help="From `libfs train`, in place of backbones and head.", rich_help_panel=RARE),
    ] = None,
    trust_predictions: options.TrustPredictions = False,
    seed: options.Seed = 0,
) -> None:
    """Learn classes from labelled images, from their names or from both, and write a model.

    A later source overrides an earlier one's labels.

    Example: libfs fit labelled/ corrections.csv -o species.model
    """
    from libfs.model.file import MODEL_FILE

    sources = sources or []
    options.check_outputs([(output, MODEL_FILE.output_kind)], [*sources, learner])
    table = libfs.read_source(shared.read_each(sources))
    model = libfs.FewShotClassifier(
        library=options.backbone_names(library, backbones) or "default",
        head=head,
        ensemble=ensemble,
        head_params=options.parse_parameters(parameters),
        random_state=seed,
        learner=learner,
        class_names=options.parse_classes(classes),
        use_names=names,
        use_views=views,
        multi_label=multi_label,
        prune=prune,
        **shared.settings,
    )
    model.fit(table.trusted() if trust_predictions else table, group_by=group_by).save(output)
    shared.sum_up()
    show(repr(model.summary_))
    images, count = len(model.examples_.paths), len(model.classes_)
    kinds = "tags" if multi_label else "classes" if count > 1 else "class"
    show(f"\nFitted {learner or head} on {images:,} images of {count:,} {kinds}. Wrote {output}")
