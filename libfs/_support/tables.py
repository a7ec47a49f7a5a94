"""A small table, written as plain text, CSV, Markdown or LaTeX. Cells stay text in each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_text(self) -> str:
        """No cell is cut or wrapped."""
        from rich.cells import cell_len

        columns = []
        for column, numeric in zip(zip(*self._cells()), self._numeric()):
            width = max(map(cell_len, column))
            gaps = (" " * (width - cell_len(cell)) for cell in column)
            columns.append([gap + cell if numeric else cell + gap for cell, gap in zip(column, gaps)])
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns))

    def to_csv(self) -> str:
        from libfs._support.spreadsheets import to_csv

        return to_csv([self.header, *self.rows]).decode("utf-8", "surrogateescape")

    def to_markdown(self) -> str:
        header, *rows = ([re.sub(r"[\\|`*_<>\[\]&]", r"\\\g<0>", cell) for cell in row] for row in self._cells())
        rule = ["---:" if numeric else "---" for numeric in self._numeric()]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_latex(self) -> str:
        header, *rows = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in self._cells()
        )
        alignment = "".join("r" if numeric else "l" for numeric in self._numeric())
        return "\n".join(
            [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows, r"\hline", "\\end{tabular}\n"]
        )

    def _cells(self) -> list[list[str]]:
        return [[str(cell).replace("\n", " ") for cell in row] for row in (self.header, *self.rows)]

    def _numeric(self) -> list[bool]:
        return [all(re.fullmatch(r"[-+\d.,± ×%]*", cell) for cell in column[1:]) for column in zip(*self._cells())]
