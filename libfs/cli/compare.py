"""Commands that ask which backbones matter: `compare` and `analyze`."""

from typing import Annotated

from typer import Option

import libfs
from libfs._support.plot_files import PLOT, plot_format
from libfs._support.report_files import ANALYSIS_JSON, ANALYSIS_MARKDOWN
from libfs.cli import experiments, options
from libfs.cli.output import show, write_text
from libfs.cli.shared import Shared, with_shared_options


@with_shared_options
def compare(
    shared: Shared,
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
    reports = experiments.report_outputs(json_file, csv_file, markdown, latex)
    options.check_outputs([*reports, (plot, PLOT)], [*sources, classes, *(learners or ())])
    if plot:
        plot_format(plot)
    report = libfs.compare(
        shared.read_each(sources),
        head=head,
        head_params=options.parse_parameters(parameters),
        ways=ways or None,
        shots=shots or (1, 5),
        queries=queries,
        episodes=episodes,
        seed=seed,
        classes=classes,
        library=options.backbone_names(library, backbones),
        against=against or (),
        learner=learners,
        **shared.settings,
    )
    shared.sum_up()
    experiments.publish(report, json_file, csv_file, markdown, latex)
    if plot:
        from libfs.experiments.plots import plot_comparison

        plot_comparison(report, plot)


@with_shared_options
def analyze(
    shared: Shared,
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
    options.check_outputs(
        [(json_file, ANALYSIS_JSON), (markdown, ANALYSIS_MARKDOWN), (plot, PLOT)], [*sources, classes]
    )
    if plot:
        plot_format(plot)
    found = libfs.analyze(
        shared.read_each(sources),
        ways=ways,
        problems=problems,
        epochs=epochs,
        seed=seed,
        classes=classes,
        library=options.backbone_names(library, backbones),
        **shared.settings,
    )
    shared.sum_up()
    show(repr(found))
    write_text(json_file, ANALYSIS_JSON, found.to_json)
    write_text(markdown, ANALYSIS_MARKDOWN, found.to_markdown)
    if plot:
        from libfs.experiments.plots import plot_analysis

        plot_analysis(found, plot)
