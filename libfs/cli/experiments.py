"""The options and steps that `benchmark`, `compare`, `analyze` and `train` share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from libfs._support.outputs import OutputKind
from libfs._support.report_files import RESULTS_CSV, RESULTS_JSON, RESULTS_LATEX, RESULTS_MARKDOWN
from libfs.cli.output import show, tallied, write_text
from libfs.errors import LibfsError

if TYPE_CHECKING:
    from libfs.data.inputs import Source
    from libfs.episodes.data import Data
    from libfs.episodes.results import Report
    from libfs.episodes.samplers import Classes
    from libfs.features.passes import Settings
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


def make_heads(names: Sequence[str], parameters: dict[str, Any], ensemble: str | None, seed: int) -> list["Head"]:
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


def gather_all(
    sources: Sequence["Source"], check: Callable[["Classes"], object], library: Any, settings: "Settings"
) -> list["Data"]:
    """Every source is checked before the first is extracted. Each goes by a short name, unless two would share it."""
    from libfs.episodes.data import gather
    from libfs.episodes.samplers import Classes
    from libfs.features.rows import choose_backbones

    for source in sources:
        check(Classes(source.labels))
    chosen = choose_backbones(library, sources)
    with tallied() as tally:
        gathered = [gather(source, None, check, library=chosen, settings=settings, tally=tally) for source in sources]
    short = [_short_name(source) for source in sources]
    return [
        replace(data, name=name) if name and short.count(name) == 1 else data for data, name in zip(gathered, short)
    ]


def report_outputs(
    json_file: Path | None, csv_file: Path | None, markdown: Path | None, latex: Path | None
) -> list[tuple[Path | None, OutputKind]]:
    return [(json_file, RESULTS_JSON), (csv_file, RESULTS_CSV), (markdown, RESULTS_MARKDOWN), (latex, RESULTS_LATEX)]


def publish(
    report: "Report", json_file: Path | None, csv_file: Path | None, markdown: Path | None, latex: Path | None
) -> None:
    show(report.table().to_text())
    write_text(json_file, RESULTS_JSON, report.to_json)
    write_text(csv_file, RESULTS_CSV, report.to_csv)
    write_text(markdown, RESULTS_MARKDOWN, report.to_markdown)
    write_text(latex, RESULTS_LATEX, report.to_latex)


def _short_name(source: "Source") -> str:
    if source.kind == "data set":
        return source.name.partition(":")[0]
    return Path(source.name).name.removesuffix(".h5").removesuffix(".csv")
