"""Reports as kinds of output. JSON, Markdown and LaTeX are known by their layout, and CSV by its check for edits."""

import csv
import io
import json
import os
import re
from pathlib import Path

from libfs._support.edit_check import CHECK_COLUMN, EDITED, PLACEHOLDER, CheckedWriter, Digest, checked_kind
from libfs._support.outputs import OutputKind, first_bytes, refusal, write_output

_MOST_TABLE_BYTES = 2**24
_RESULTS_HEADER = re.compile(
    r"task\|head\|accuracy \(%\)(\|minus [^|]+)?(\|capped \(%\))?\|seconds"  # from `benchmark`
    r"|source\|features(\|\d+-way \d+-shot)+"  # from `compare`
)
_RESULTS_COLUMNS = re.compile(
    r"head,source,((sampler|ways|shots|queries|dirichlet),)+episodes,seed,labels_crc32,"
    r"accuracy,interval,seconds,capped,transductive,difference,difference_interval"
)
_ANALYSIS_TITLES = ("Correlation of 1-shot", "Jaccard index of", "Share of each backbone", "Davies-Bouldin index")
_CORNER = b"true \\ predicted"
_CHECKED_CORNER = re.compile(re.escape(_CORNER) + rb" \(check (?P<digest>[0-9a-f]+)\)")


def write_report(path: str | os.PathLike[str], kind: OutputKind, text: str) -> None:
    """Write a report's text. The two CSV kinds get their check for edits here."""
    data = text.encode("utf-8", "surrogateescape")
    with write_output(path, kind) as file:
        if kind is RESULTS_CSV:
            writer = CheckedWriter(file.write)
            writer.write(_with_check_column(text))
            writer.finish("results")
        elif kind is CONFUSION_CSV:  # a further column would look like a further class
            cells = data.removeprefix(_CORNER)
            file.write(_CORNER + b" (check " + Digest(cells).short() + b")" + cells)
        else:
            file.write(data)


def _with_check_column(text: str) -> bytes:
    header, *rows = csv.reader(io.StringIO(text))
    checked = io.StringIO()
    writer = csv.writer(checked, lineterminator="\n")
    writer.writerow([*header, CHECK_COLUMN])
    writer.writerows([*row, PLACEHOLDER] for row in rows)
    return checked.getvalue().encode("utf-8", "surrogateescape")


def _json_kind(name: str, early_key: str, *other_keys: str) -> OutputKind:
    """`early_key` stands near the start, which spares parsing large files of other programs."""

    def recognises(path: Path) -> bool:
        if f'"{early_key}"'.encode() not in first_bytes(path, 1024):
            return False
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            return False
        return isinstance(content, dict) and content.keys() >= {early_key, *other_keys}

    return OutputKind(name, recognises)


def _lines(path: Path) -> list[str]:
    text = first_bytes(path, _MOST_TABLE_BYTES).decode("utf-8", "replace")
    return [line.strip() for line in text.split("\n") if line.strip()]


def _is_results_header(cells: list[str]) -> bool:
    return bool(_RESULTS_HEADER.fullmatch("|".join(cell.strip().replace("\\", "") for cell in cells)))


def _is_markdown_row(line: str) -> bool:
    return line.startswith("|") and line.endswith("|")


def _is_results_markdown(path: Path) -> bool:
    """The table and nothing else, so that a document which quotes it is spared."""
    lines = _lines(path)
    return bool(lines) and all(map(_is_markdown_row, lines)) and _is_results_header(lines[0].strip("|").split("|"))


def _is_results_latex(path: Path) -> bool:
    match _lines(path):
        case [begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]:
            is_table = begin.startswith(r"\begin{tabular}") and all(row.endswith("\\\\") for row in rows)
            return is_table and _is_results_header(header.removesuffix("\\\\").split(" & "))
    return False


def _is_analysis_markdown(path: Path) -> bool:
    titles = [line for line in _lines(path) if not _is_markdown_row(line)]
    return len(titles) == len(_ANALYSIS_TITLES) and all(map(str.startswith, titles, _ANALYSIS_TITLES))


def _csv_rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            return list(csv.reader(file))
        except csv.Error:
            return []


def _is_results_csv(path: Path) -> bool:
    if _CHECKED_RESULTS.recognises(path):
        return True
    # libfs 0.1.0 wrote no check, so its files are known by their columns.
    rows = _csv_rows(path) if first_bytes(path, 5) == b"head," else []
    if not rows or not _RESULTS_COLUMNS.fullmatch(",".join(rows[0])):
        return False
    return all(len(row) == len(rows[0]) for row in rows)


def _is_confusion_csv(path: Path) -> bool:
    if first_bytes(path, len(_CORNER)) != _CORNER:
        return False
    data = path.read_bytes()
    if corner := _CHECKED_CORNER.match(data):
        if Digest(data[corner.end() :]).short() != corner["digest"]:
            raise refusal(path, EDITED)
        return True
    # libfs 0.1.0 wrote no check, so its files are known as squares of counts.
    rows = _csv_rows(path)
    if not rows or rows[0][0] != _CORNER.decode():
        return False
    is_square = all(len(row) == len(rows) for row in rows) and rows[0] == [row[0] for row in rows]
    return is_square and all(count.isdigit() for row in rows[1:] for count in row[1:])


_CHECKED_RESULTS = checked_kind("results")

RESULTS_JSON = _json_kind("a report of results", "libfs_version", "settings", "results", "differences")
RESULTS_CSV = OutputKind("a table of results", _is_results_csv)
RESULTS_MARKDOWN = OutputKind("a Markdown table of results", _is_results_markdown)
RESULTS_LATEX = OutputKind("a LaTeX table of results", _is_results_latex)
ANALYSIS_JSON = _json_kind("an analysis", "libfs_version", "settings", "sources")
ANALYSIS_MARKDOWN = OutputKind("an analysis in Markdown", _is_analysis_markdown)
_EVALUATIONS = (
    _json_kind("of classes", "balanced_accuracy", "calibration_error", "confusion", "reliability"),
    _json_kind("of tags, or of one class", "libfs_evaluation", "images", "accuracy", "notes"),
)
EVALUATION_JSON = OutputKind("an evaluation", lambda path: any(kind.recognises(path) for kind in _EVALUATIONS))
CONFUSION_CSV = OutputKind("a confusion matrix", _is_confusion_csv)
