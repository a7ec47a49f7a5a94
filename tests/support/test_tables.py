import re

from markdown_it import MarkdownIt
from rich.cells import cell_len

from libfs._support.tables import Table


def test_cells_that_look_like_numbers_stay_as_written():
    table = Table(["class", "score"], [["007", "1.50"], ["1e5", "10.0"], ["nan", "1,000"]])
    for text in (table.to_text(), table.to_markdown(), table.to_latex()):
        assert re.findall(r"nan|\d[\d.,e]*", text) == ["007", "1.50", "1e5", "10.0", "nan", "1,000"]


def test_each_row_is_one_line_with_its_numbers_aligned():
    names = ["良品", "fox", "cafe\u0301", "a\tb", "two\nlines", "\r", "\x01", " x"]
    lines = Table(["class", "images"], [[name, 10**rank] for rank, name in enumerate(names)]).to_text().split("\n")
    assert len(lines) == 1 + len(names)
    assert len(set(map(cell_len, lines))) == 1
    assert lines[-1].startswith(" x")


def test_markdown_renders_as_the_same_text():
    cells = ["a|b", "*x*", "<b>", "[a](b)", "`c`", "\\", "&amp;", "_u_"]
    tokens = MarkdownIt().enable("table").parse(Table(["name"], [[cell] for cell in cells]).to_markdown())
    rendered = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert rendered == [[("text", cell)] for cell in ["name", *cells]]
