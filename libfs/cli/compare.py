"""Commands that ask which backbones matter: `compare` and `analyze`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from libfs._support.plot_files import PLOT, plot_format
from libfs._support.report_files import ANALYSIS_JSON, ANALYSIS_MARKDOWN
from libfs.cli import experiments, options
from libfs.cli.output import say, show, write_text

if TYPE_CHECKING:
    from libfs.features.passes import Settings


@options.extracting
def compare(
    settings: "Settings",
    sources: options.Sources,
    head: Annotated[str, Option(metavar="NAME", help="See `libfs heads`.")] = "mlp",
    parameters: options.Parameters = None,
    ways: experiments.Ways = None,
    shots: experiments.Shots = None,
    queries: experiments.Queries = 15,
    episodes: experiments.EpisodeCount = 600,
    seed: options.Seed = 0,
    classes: experiments.ClassFile = None,
    json_file: experiments.JsonFile = None,
    csv_file: experiments.CsvFile = None,
    markdown: experiments.MarkdownFile = None,
    latex: experiments.LatexFile = None,
    plot: experiments.PlotFile = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
    against: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another library or backbone, scored whole. Repeatable.")
    ] = None,
    learners: experiments.LearnerFiles = None,
) -> None:
    """Compare each backbone, both ensembles and the full library.

    Each source is a data set of its own. The default tasks are 5, 20 and 40 ways, as far as every source has
    classes, at 1 and 5 shots.

    Example: libfs compare birds/ flowers/ --library paper --against bit --plot compare.png
    """
    from libfs.data.tally import Tally
    from libfs.episodes.protocol import Protocol
    from libfs.episodes.selection import select_source
    from libfs.experiments import comparison, plots
    from libfs.experiments.learners import Entrants
    from libfs.extractors.naming import describe
    from libfs.features.rows import choose_backbones

    reports = experiments.report_outputs(json_file, csv_file, markdown, latex)
    options.check_outputs([*reports, (plot, PLOT)], [*sources, classes, *(learners or ())])
    if plot:
        plot_format(plot)
    opened = [select_source(source, classes) for source in sources]
    fewest = min(len(set(source.labels)) for source in opened)
    protocol = Protocol(ways or [n for n in (5, 20, 40) if n <= fewest] or 5, shots or (1, 5), queries, episodes, seed)
    (made,) = experiments.make_heads([head], options.parse_parameters(parameters), None, seed)
    for source in opened:
        Entrants(learners, source, protocol, settings)  # refuses a wrong learner before the extraction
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
        for data in experiments.gather_all(opened, protocol.check, ordered, settings)
    )
    report = sum(rest, first)
    experiments.publish(report, json_file, csv_file, markdown, latex)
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
    classes: experiments.ClassFile = None,
    json_file: experiments.JsonFile = None,
    markdown: experiments.MarkdownFile = None,
    plot: experiments.PlotFile = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
) -> None:
    """Find which features and backbones matter for each source.

    Example: libfs analyze birds/ flowers/ --library paper --plot analysis.png
    """
    from libfs.episodes.selection import select_source
    from libfs.experiments import analysis, plots

    options.check_outputs(
        [(json_file, ANALYSIS_JSON), (markdown, ANALYSIS_MARKDOWN), (plot, PLOT)], [*sources, classes]
    )
    if plot:
        plot_format(plot)
    opened = [select_source(source, classes) for source in sources]
    count = max(2, min(40, *(len(set(source.labels)) for source in opened))) if ways is None else ways
    names = options.backbone_names(library, backbones)
    gathered = experiments.gather_all(opened, lambda own: own.require_ways(count), names, settings)
    found = analysis.analyze(
        {data.name: data for data in gathered},
        ways=count,
        problems=problems,
        epochs=epochs,
        seed=seed,
        settings=settings,
    )
    show(repr(found))
    write_text(json_file, ANALYSIS_JSON, found.to_json)
    write_text(markdown, ANALYSIS_MARKDOWN, found.to_markdown)
    if plot:
        plots.plot_analysis(found, plot)
