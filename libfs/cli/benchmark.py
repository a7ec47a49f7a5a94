"""The `benchmark` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from libfs.cli import options, research
from libfs.cli.output import say
from libfs.errors import LibfsError

if TYPE_CHECKING:
    from libfs.extraction import Settings


@options.extracting
def benchmark(
    settings: "Settings",
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder, CSV file, feature file or data set.")],
    heads: Annotated[list[str] | None, Option("--head", metavar="NAME", help="Repeatable. Default: auto.")] = None,
    parameters: Annotated[
        list[str] | None,
        Option("--param", metavar="[HEAD.]KEY=VALUE", help="For every head that has it, for one, or for `learner`."),
    ] = None,
    learners: research.LearnerFiles = None,
    adapt: Annotated[bool, Option("--adapt", help="Also score the learners with further adaptation.")] = False,
    ensemble: options.Voting = None,
    ways: research.Ways = None,
    shots: research.Shots = None,
    queries: research.Queries = 15,
    episodes: research.EpisodeCount = 600,
    seed: options.Seed = 0,
    dirichlet: Annotated[float | None, Option(metavar="ALPHA", help="Draw unbalanced queries.")] = None,
    sampler: Annotated[
        str | None, Option(metavar="NAME", help="Variable way and shot: meta-dataset or meta-dataset-grouped.")
    ] = None,
    classes: research.ClassFile = None,
    json_file: research.JsonFile = None,
    csv_file: research.CsvFile = None,
    markdown: research.MarkdownFile = None,
    latex: research.LatexFile = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
) -> None:
    """Score heads on the same few-shot episodes (default: 5-way 1-shot).

    Example: libfs benchmark birds.h5 --head protonet --head ridge --shots 1 --shots 5 --json runs.json
    """
    from libfs.episodes.protocol import Protocol
    from libfs.episodes.selection import select_source
    from libfs.research.benchmarking import name_heads, score
    from libfs.research.entrants import Entrants
    from libfs.tally import Tally

    options.check_outputs([json_file, csv_file, markdown, latex], [source, classes, *(learners or ())])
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
        made = name_heads(research.make_heads(heads or ["auto"], values, ensemble, seed), seed)
        (data,) = research.gather_all([opened], protocol.check, names, settings)
        contenders = [(name, head, data) for name, head in made.items()]
    research.publish(score(contenders, entrants, tally=Tally(say)), json_file, csv_file, markdown, latex)
