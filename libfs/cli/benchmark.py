"""The `benchmark` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from libfs.cli import experiments, options
from libfs.cli.output import say
from libfs.errors import LibfsError

if TYPE_CHECKING:
    from libfs.features.passes import Settings


@options.extracting
def benchmark(
    settings: "Settings",
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder, CSV file, feature file or data set.")],
    heads: Annotated[list[str] | None, Option("--head", metavar="NAME", help="Repeatable. Default: auto.")] = None,
    parameters: Annotated[
        list[str] | None,
        Option("--param", metavar="[HEAD.]KEY=VALUE", help="For every head that has it, for one, or for `learner`."),
    ] = None,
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
    from libfs.data.tally import Tally
    from libfs.episodes.protocol import Protocol
    from libfs.episodes.selection import select_source
    from libfs.experiments.benchmarking import name_heads, score
    from libfs.experiments.learners import Entrants

    reports = experiments.report_outputs(json_file, csv_file, markdown, latex)
    options.check_outputs(reports, [source, classes, *(learners or ())])
    if sampler and (ways or shots):
        raise LibfsError("--sampler draws its own ways and shots. Leave out --ways and --shots.")
    protocol = Protocol(ways or 5, shots or 1, queries, episodes, seed, dirichlet, sampler)
    names, values = options.backbone_names(library, backbones), options.parse_parameters(parameters)
    with_heads = bool(heads or names or ensemble or not learners)
    for_learners = {
        key.removeprefix("learner."): values.pop(key)
        for key in list(values)
        if key.startswith("learner.") or not with_heads
    }
    opened = select_source(source, classes)
    entrants = Entrants(learners, opened, protocol, settings, adapt=adapt, parameters=for_learners)
    entrants.check_ways()
    contenders = []
    if with_heads:
        made = name_heads(experiments.make_heads(heads or ["auto"], values, ensemble, seed), seed)
        (data,) = experiments.gather_all([opened], protocol.check, names, settings)
        contenders = [(name, head, data) for name, head in made.items()]
    experiments.publish(score(contenders, entrants, tally=Tally(say)), json_file, csv_file, markdown, latex)
