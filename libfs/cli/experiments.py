"""The options and steps that `benchmark`, `compare`, `analyze` and `train` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from libfs._support.outputs import OutputKind
from libfs._support.report_files import RESULTS_CSV, RESULTS_JSON, RESULTS_LATEX, RESULTS_MARKDOWN
from libfs.cli.output import show, write_text

if TYPE_CHECKING:
    from libfs.episodes.results import Report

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
