"""Commands for comparing methods: `benchmark`, `compare` and `analyze`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from libfs.cli import options
from libfs.cli.output import say, show, tallied, write_text
from libfs.errors import LibfsError

if TYPE_CHECKING:
    from libfs.episodes.data import Data
    from libfs.episodes.results import Report
    from libfs.episodes.samplers import Classes
    from libfs.extraction import Settings
    from libfs.heads import Head

Ways = Annotated[list[int] | None, Option(metavar="N", help="Classes per episode. Repeatable.")]
Shots = Annotated[list[int] | None, Option(metavar="K", help="Labelled images per class. Repeatable.")]
Queries = Annotated[int, Option(help="Queries per class.")]
EpisodeCount = Annotated[int, Option("--episodes", help="Episodes per task.")]
ClassFile = Annotated[Path | None, Option(metavar="FILE", help="One class, or parent folder of classes, per line.")]
JsonFile = Annotated[Path | None, Option("--json", metavar="FILE", help="Write all scores and settings.")]
CsvFile = Annotated[Path | None, Option("--csv", metavar="FILE", help="Write the results as CSV.")]
MarkdownFile = Annotated[Path | None, Option(metavar="FILE", help="Write the table as Markdown.")]
LatexFile = Annotated[Path | None, Option(metavar="FILE", help="Write the table as LaTeX.")]
LearnerFiles = Annotated[
    list[Path] | None, Option("--learner", metavar="FILE", help="A file from `libfs train`. Repeatable.")
]
PlotFile = Annotated[Path | None, Option(metavar="FILE", help="Draw to a .png, .svg or .pdf file.")]


@options.extracting
def benchmark(
    settings: "Settings",
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder, CSV file, feature file or data set.")],
    heads: Annotated[list[str] | None, Option("--head", metavar="NAME", help="Repeatable. Default: auto.")] = None,
    parameters: Annotated[
        list[str] | None,
        Option("--param", metavar="[HEAD.]KEY=VALUE", help="For every head that has it, for one, or for `learner`."),
    ] = None,
    learners: LearnerFiles = None,
    adapt: Annotated[bool, Option("--adapt", help="Also score the learners with further adaptation.")] = False,
    ensemble: options.Voting = None,
    ways: Ways = None,
    shots: Shots = None,
    queries: Queries = 15,
    episodes: EpisodeCount = 600,
    seed: options.Seed = 0,
    dirichlet: Annotated[float | None, Option(metavar="ALPHA", help="Draw unbalanced queries.")] = None,
    sampler: Annotated[
        str | None, Option(metavar="NAME", help="Variable way and shot: meta-dataset or meta-dataset-grouped.")
    ] = None,
    classes: ClassFile = None,
    json_file: JsonFile = None,
    csv_file: CsvFile = None,
    markdown: MarkdownFile = None,
    latex: LatexFile = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
) -> None:
    """Score heads on the same few-shot episodes (default: 5-way 1-shot).

    Example: libfs benchmark birds.h5 --head protonet --head ridge --shots 1 --shots 5 --json runs.json
    """
    from libfs.episodes.benchmarking import name_heads, score
    from libfs.episodes.protocol import Protocol
    from libfs.features import Tally
    from libfs.training.evaluation import Entrants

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
    entrants = Entrants(learners, source, classes, protocol, settings, adapt=adapt, parameters=for_learners)
    entrants.check_ways()
    contenders = []
    if with_heads:
        made = name_heads(_make_heads(heads or ["auto"], values, ensemble, seed), seed)
        (data,) = _gather([source], protocol.check, classes, names, settings)
        contenders = [(name, head, data) for name, head in made.items()]
    contenders += [(entrant.name, entrant.head, own) for entrant, own in entrants.gather(Tally(say))]
    _publish(score(contenders, protocol, settings, entrants.describe()), json_file, csv_file, markdown, latex)


@options.extracting
def compare(
    settings: "Settings",
    sources: options.Sources,
    head: Annotated[str, Option(metavar="NAME", help="See `libfs heads`.")] = "mlp",
    parameters: options.Parameters = None,
    ways: Ways = None,
    shots: Shots = None,
    queries: Queries = 15,
    episodes: EpisodeCount = 600,
    seed: options.Seed = 0,
    classes: ClassFile = None,
    json_file: JsonFile = None,
    csv_file: CsvFile = None,
    markdown: MarkdownFile = None,
    latex: LatexFile = None,
    plot: PlotFile = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
    against: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another library or backbone, scored whole. Repeatable.")
    ] = None,
    learners: LearnerFiles = None,
) -> None:
    """Compare each backbone, both ensembles and the full library.

    Each source is a data set of its own. The default tasks are 5, 20 and 40 ways, as far as every source has
    classes, at 1 and 5 shots.

    Example: libfs compare birds/ flowers/ --library paper --against bit --plot compare.png
    """
    from libfs.episodes import comparison, plots
    from libfs.episodes.data import select_source
    from libfs.episodes.protocol import Protocol
    from libfs.extractors.naming import describe
    from libfs.features import Tally, choose_backbones
    from libfs.figures import plot_format
    from libfs.training.evaluation import Entrants

    options.check_outputs([json_file, csv_file, markdown, latex, plot], [*sources, classes, *(learners or ())])
    if plot:
        plot_format(plot)
    opened = [select_source(source, classes) for source in sources]
    fewest = min(len(set(source.labels)) for source in opened)
    protocol = Protocol(ways or [n for n in (5, 20, 40) if n <= fewest] or 5, shots or (1, 5), queries, episodes, seed)
    (made,) = _make_heads([head], options.parse_parameters(parameters), None, seed)
    for source in opened:
        Entrants(learners, source, classes, protocol, settings)  # refuses a wrong learner before the extraction
    names = options.backbone_names(library, backbones)
    members = describe(names) if names else choose_backbones(None, opened)
    rivals = {name: describe(name) for name in against or ()}
    everything = {backbone.name: backbone for own in (*rivals.values(), members) for backbone in own}
    ordered = [*members, *(backbone for backbone in everything.values() if backbone not in members)]
    first, *rest = (
        comparison.compare(
            data,
            head=made,
            ways=protocol.ways,
            shots=protocol.shots,
            queries=queries,
            episodes=episodes,
            seed=seed,
            members=[backbone.name for backbone in members],
            rivals={name: [backbone.name for backbone in own] for name, own in rivals.items()},
            learner=learners,
            settings=settings,
            tally=Tally(say),
        )
        for data in _gather(opened, protocol.check, classes, ordered, settings)
    )
    report = sum(rest, first)
    _publish(report, json_file, csv_file, markdown, latex)
    if plot:
        plots.plot_comparison(report, plot)


@options.extracting
def analyze(
    settings: "Settings",
    sources: options.Sources,
    ways: Annotated[int | None, Option(help="Classes per problem. Default: 40, or as many as there are.")] = None,
    problems: Annotated[int, Option(help="Random problems to average over.")] = 50,
    epochs: Annotated[int, Option(help="Epochs of each linear layer.")] = 200,
    seed: options.Seed = 0,
    classes: ClassFile = None,
    json_file: JsonFile = None,
    markdown: MarkdownFile = None,
    plot: PlotFile = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
) -> None:
    """Find which features and backbones matter for each source.

    Example: libfs analyze birds/ flowers/ --library paper --plot analysis.png
    """
    from libfs.episodes import analysis, plots
    from libfs.episodes.data import select_source
    from libfs.figures import plot_format

    options.check_outputs([json_file, markdown, plot], [*sources, classes])
    if plot:
        plot_format(plot)
    opened = [select_source(source, classes) for source in sources]
    count = max(2, min(40, *(len(set(source.labels)) for source in opened))) if ways is None else ways
    names = options.backbone_names(library, backbones)
    gathered = _gather(opened, lambda own: own.require(count, 1, "", ""), classes, names, settings)
    found = analysis.analyze(
        {data.name: data for data in gathered},
        ways=count,
        problems=problems,
        epochs=epochs,
        seed=seed,
        settings=settings,
    )
    show(repr(found))
    write_text(json_file, found.to_json)
    write_text(
        markdown, lambda: "\n".join(f"{title}\n\n{table.to_markdown()}" for title, table in found.tables().items())
    )
    if plot:
        plots.plot_analysis(found, plot)


def _make_heads(names: Sequence[str], parameters: dict[str, Any], ensemble: str | None, seed: int) -> list["Head"]:
    from libfs.heads import make

    own: dict[str, dict[str, Any]] = {name: {"random_state": seed} for name in names}
    for setting, value in parameters.items():
        owner, _, key = setting.rpartition(".")
        if owner and owner not in own:
            raise LibfsError(f"--param {setting} is for '{owner}', which is not among the heads.")
        takers = [owner] if owner else [name for name in own if key in make(name).get_params()]
        for name in takers or names:  # with no taker, `make` refuses the key and lists the right ones
            own[name][key] = value
    return [make(name, ensemble=ensemble, **values) for name, values in own.items()]


def _gather(
    sources: Sequence[Any],
    check: Callable[["Classes"], object],
    classes: Path | None,
    library: Any,
    settings: "Settings",
) -> list["Data"]:
    """Every source is checked before the first is extracted."""
    from libfs.episodes.data import gather, select_source
    from libfs.episodes.samplers import Classes
    from libfs.features import choose_backbones

    opened = [select_source(source, classes) for source in sources]
    for source in opened:
        check(Classes(source.labels))
    chosen = choose_backbones(library, opened)
    with tallied() as tally:
        gathered = [
            gather(s, None, check, classes=classes, library=chosen, settings=settings, tally=tally) for s in opened
        ]
    short = [Path(data.name).name.removesuffix(".h5").removesuffix(".csv") for data in gathered]
    return [
        replace(data, name=name) if name and short.count(name) == 1 else data for data, name in zip(gathered, short)
    ]


def _publish(
    report: "Report", json_file: Path | None, csv_file: Path | None, markdown: Path | None, latex: Path | None
) -> None:
    show(report.table().to_text())
    write_text(json_file, report.to_json)
    write_text(csv_file, report.to_csv)
    write_text(markdown, report.to_markdown)
    write_text(latex, report.to_latex)
