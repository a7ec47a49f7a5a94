"""Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from libfs._support.outputs import OutputKind
from libfs._support.report_files import write_report
from libfs._support.tables import Table


def say(message: str) -> None:
    print(_printable(message), file=sys.stderr)


def show(text: str) -> None:
    print(_printable(text))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    show(Table(header, list(rows)).to_text())


def write_text(path: Path | None, kind: OutputKind, render: Callable[[], str]) -> None:
    if path:
        write_report(path, kind, render())


def _printable(text: str) -> str:
    """File names and labels may hold control characters, or bytes that the terminal's encoding lacks."""
    text = "".join(c if c == "\n" or c >= " " else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
