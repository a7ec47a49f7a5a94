"""The `benchmark` command."""

from typing import Annotated

from typer import Argument, Option

import libfs
from libfs.cli import experiments, options
from libfs.cli.shared import Shared, with_shared_options
from libfs.errors import LibfsError


@with_shared_options
def benchmark(
    shared: Shared,
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder, CSV file, feature file or data set.")],
    heads: Annotated[list[str] | None, Option("--head", metavar="NAME", help="Repeatable. Default: auto.")] = None,
    parameters: Annotated[
        list[str] | None,
        Option("--param", metavar="[HEAD.]KEY=VALUE", help="For every head that has it, for one, or for `learner`."),
    ] = None,
    names: Annotated[bool, Option("--names", help="Let auto use the class names.")] = False,
    views: Annotated[bool, Option("--views", help="Let auto use extra views of the examples.")] = False,
    learners: experiments.LearnerFiles = None,
    adapt: Annotated[bool, Option("--adapt", help="Also score the learners with further adaptation.")] = False,
    ensemble: options.Voting = None,
    ways: experiments.Ways = None,
    shots: experiments.Shots = None,
    queries: experiments.Queries = 15,
    episodes: experiments.EpisodeCount = 600,
    seed: options.Seed = 0,
    dirichlet: Annotated[float | None, Option(metavar="ALPHA", help="Draw unbalanced queries.")] = None,
    sampler: Annotated[
        str | None, Option(metavar="NAME", help="Variable way and shot: meta-dataset or meta-dataset-grouped.")
    ] = None,
    classes: experiments.ClassFile = None,
    json_file: experiments.JsonFile = None,
    csv_file: experiments.CsvFile = None,
    markdown: experiments.MarkdownFile = None,
    latex: experiments.LatexFile = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
) -> None:
    """Score heads on the same few-shot episodes (default: 5-way 1-shot).

    Example: libfs benchmark birds.h5 --head protonet --head ridge --shots 1 --shots 5 --json runs.json
    """
    reports = experiments.report_outputs(json_file, csv_file, markdown, latex)
    options.check_outputs(reports, [source, classes, *(learners or ())])
    if sampler and (ways or shots):
        raise LibfsError("--sampler draws its own ways and shots. Leave out --ways and --shots.")
    values = options.parse_parameters(parameters)
    for_learners = {key: value for key, value in values.items() if key.startswith("learner.")}
    report = libfs.benchmark(
        shared.read(source),
        head=list(dict.fromkeys(heads)) if heads else None,
        head_params={key: value for key, value in values.items() if key not in for_learners},
        ensemble=ensemble,
        names=names,
        views=views,
        learner=learners,
        adapt=adapt,
        learner_params={key.removeprefix("learner."): value for key, value in for_learners.items()},
        ways=ways or 5,
        shots=shots or 1,
        queries=queries,
        episodes=episodes,
        seed=seed,
        dirichlet=dirichlet,
        sampler=sampler,
        classes=classes,
        library=options.backbone_names(library, backbones),
        **shared.settings,
    )
    shared.sum_up()
    experiments.publish(report, json_file, csv_file, markdown, latex)
