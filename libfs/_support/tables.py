"""A small table, written as plain text, CSV, Markdown or LaTeX. Cells stay text in each."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_NUMBER = re.compile(r"[-+\d.,± ×%]*")
# Control characters are spelled out, as in `\t`, since they would break a row or its alignment.
_CONTROL_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))} | {ord("\n"): " "}
_MARKDOWN_ESCAPES = {ord(character): f"\\{character}" for character in "\\|`*_<>[]&"}
# tabulate's own rules for LaTeX leave `±`, `|` and square brackets as they are.
_LATEX_ESCAPES = {ord(character): f"\\{character}" for character in "&%$#_{}"} | {
    ord("\\"): r"\textbackslash{}",
    ord("~"): r"\textasciitilde{}",
    ord("^"): r"\textasciicircum{}",
    ord("<"): r"\textless{}",
    ord(">"): r"\textgreater{}",
    ord("|"): r"\textbar{}",
    ord("±"): r"$\pm$",
    ord("["): "{[}",
    ord("]"): "{]}",
}


class Table(NamedTuple):
    """No cell is cut, wrapped or read as a number, so `007` and `1.50` stay as they are."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_text(self) -> str:
        return self._laid_out("plain", {})

    def to_markdown(self) -> str:
        return self._laid_out("pipe", _MARKDOWN_ESCAPES) + "\n"

    def to_latex(self) -> str:
        return self._laid_out("latex_raw", _LATEX_ESCAPES) + "\n"

    def to_csv(self) -> str:
        from libfs._support.spreadsheets import to_csv

        return to_csv([self.header, *self.rows]).decode("utf-8", "surrogateescape")

    def _laid_out(self, table_format: str, escapes: Mapping[int, str]) -> str:
        from tabulate import tabulate

        def texts(row: Sequence[object]) -> list[str]:
            return [str(cell).translate(_CONTROL_ESCAPES).translate(escapes) for cell in row]

        return tabulate(
            [texts(row) for row in self.rows],
            texts(self.header),
            table_format,
            disable_numparse=True,
            preserve_whitespace=True,
            colalign=[_alignment(column) for column in zip(*self.rows)],
        )


def _alignment(column: Sequence[object]) -> str:
    return "right" if all(_NUMBER.fullmatch(str(cell)) for cell in column) else "left"
