"""The CSV file that holds a person's answers, and that the person may edit too."""

import codecs
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from libfs._support.outputs import OutputKind, check_output, naming_output, write_bytes
from libfs._support.spreadsheets import label_text, path_from, plain_name, read_text, to_csv
from libfs.data.images import is_content_mark
from libfs.data.label_files.columns import find_layout
from libfs.data.label_files.formats import open_sheet
from libfs.data.label_files.locating import Finder
from libfs.data.tally import warn
from libfs.errors import LibfsError
from libfs.extractors.parts import Box
from libfs.labelling.answers import Entry, Place, answer_from, as_text, whole_path

COLUMNS = ("path", "label", "status", "chosen", "content")
BOX_COLUMNS = Box._fields
_LOCK_SECONDS = 10


class _Row(NamedTuple):
    cells: dict[int, str]  # by their position in the header
    entry: Entry | None  # None for a row that names no image


class LabelsFile:
    """The file is the truth: each change is made to what it holds at that moment, and is on disk when it returns.

    Rows and columns that libfs has no reason to change stay as they are. Threads must take turns.
    """

    def __init__(self, path: str | os.PathLike[str], *, multi_label: bool = False, encoding: str | None = None) -> None:
        self.path = Path(path).absolute()
        self.name = str(path)
        self.multi_label, self.encoding = multi_label, encoding
        self.entries: list[Entry] = []
        self._header = list(COLUMNS)
        self._rows: list[_Row] = []
        self._bytes = b""
        self._has_mark = False
        if self.path.suffix.lower() != ".csv" or (self.path.exists() and not self.path.is_file()):
            raise LibfsError(f"the labels go to a CSV file, which {path} is not. Give a name such as labels.csv.")
        check_output(path, OutputKind("a labels file", lambda _: True))
        self.refresh()

    def refresh(self) -> bool:
        """Take in what others have written, and say whether there was anything."""
        found = self._read_bytes()
        if found == self._bytes:
            return False
        # An editor empties or removes a file for a moment while it saves, and that must not cost the answers.
        if found.removeprefix(codecs.BOM_UTF8).strip():
            self._parse(found)
        self._bytes = found
        return True

    def update(
        self, changes: Mapping[int, Entry], image_of: Callable[[Entry], int | None], renaming: Mapping[str, str] = {}
    ) -> None:
        """Give each image its entry: in the rows that `image_of` says are that image's, or else in a new row.

        `renaming` gives classes new names in all other rows.
        """

        def changed_rows() -> list[_Row]:
            rows, placed = [], set()
            for row in self._rows:
                image = image_of(row.entry) if row.entry else None
                if row.entry is None or image is None or image not in changes:
                    rows.append(self._renamed(row, renaming))
                    continue
                placed.add(image)
                change = changes[image]
                if change.answer or self._has_notes(row):
                    chosen = row.entry.chosen or change.chosen  # a correction does not change who picked the image
                    rows.append(self._filled(row.cells, change._replace(place=row.entry.place, chosen=chosen)))
            new = [entry for image, entry in changes.items() if entry.answer and image not in placed]
            return rows + [self._new_row(entry) for entry in new]

        self._rewrite(changed_rows)

    def _renamed(self, row: _Row, renaming: Mapping[str, str]) -> _Row:
        if not (row.entry and row.entry.answer and renaming.keys() & row.entry.answer.labels):
            return row
        return self._filled(row.cells, row.entry._replace(answer=row.entry.answer.renamed(renaming)))

    def _rewrite(self, make_rows: Callable[[], list[_Row]]) -> None:
        """The lock keeps out another `libfs label`. An editor takes no lock, so the bytes are compared as well."""
        target = Path(os.path.realpath(self.path))
        lock = FileLock(target.with_name(f".{target.name}.lock"))
        with naming_output(self.name):
            try:
                lock.acquire(_LOCK_SECONDS)
            except Timeout as error:
                raise LibfsError(f"another `libfs label` is holding {self.name}. Stop that one.") from error
        try:
            self.refresh()
            rows = make_rows()
            lines = [[row.cells.get(position, "") for position in range(len(self._header))] for row in rows]
            content = (codecs.BOM_UTF8 if self._has_mark else b"") + to_csv([self._header, *lines])
            write_bytes(self.path, OutputKind("a labels file", self._check_unchanged), content)
            self._bytes, self.encoding = content, None
            self._take(rows)
        finally:
            lock.release()

    def _check_unchanged(self, _path: Path) -> bool:
        if self._read_bytes() != self._bytes:
            raise LibfsError(f"another program is saving {self.name} just now.")
        return True

    def _read_bytes(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise LibfsError(f"cannot read {self.name}: {error.strerror}. Close it in other programs.") from error

    def _parse(self, found: bytes) -> None:
        sheet = open_sheet(self.path, self.encoding, None)
        names = [plain_name(title) for title in sheet.header]
        first_line = read_text(self.path, self.encoding)[0].lstrip().partition("\n")[0]
        starts_with_header = all(name in plain_name(first_line) for name in ("path", "label"))
        if not (starts_with_header and {"path", "label"} <= set(names)):
            raise LibfsError(
                f"{self.name} does not start with a header that has `path` and `label`, so libfs will not rewrite it. "
                "Mend that, or give the file as a source, and another name to --labels."
            )
        if find_layout(sheet, None, None).holds_predictions:
            raise LibfsError(f"{self.name} holds a model's predictions, not labels. Give another name to --labels.")
        for line, cells in sheet.rows:
            if any(cells[len(names) :]):
                raise LibfsError(f"{self.name}, line {line} has more cells than the header. Put quotes around commas.")
        if sheet.guessed_encoding:
            warn(f"{self.name} is not Unicode, and was read as {sheet.guessed_encoding}. If not so, use --encoding.")
        finder = Finder()
        rows = [
            _Row(dict(enumerate(cells)), self._entry_in(dict(zip(names, cells)), line, finder))
            for line, cells in sheet.rows
            if any(cells) and cells != sheet.header
        ]
        self._header = sheet.header + [name for name in COLUMNS if name not in names]
        # Whoever saved it so uses a spreadsheet that needs the mark to recognise UTF-8.
        self._has_mark = found.startswith(codecs.BOM_UTF8) or bool(sheet.guessed_encoding)
        self._take(rows)

    def _entry_in(self, cells: dict[str, str], line: int, finder: Finder) -> Entry | None:
        if not cells.get("path"):
            return None
        path = finder.locate(self.path.parent, cells["path"])
        corners = [cells.get(name, "") for name in BOX_COLUMNS]
        try:
            box = Box(*map(int, corners)) if any(corners) else None
        except ValueError as error:
            raise LibfsError(
                f"{self.name}, line {line}: the box {', '.join(corners)} is not four whole numbers."
            ) from error
        answer = answer_from(cells.get("label", ""), cells.get("status", ""), self.multi_label)
        content = cells["content"] if is_content_mark(cells.get("content")) else ""
        return Entry(Place(whole_path(path), box), answer, content, cells.get("chosen", ""))

    def _take(self, rows: list[_Row]) -> None:
        self._rows = rows
        self.entries = [row.entry for row in rows if row.entry]

    def _position(self, column: str) -> int:
        """The column is added if the file lacks it."""
        names = [plain_name(title) for title in self._header]
        if column not in names:
            self._header.append(column)
        return [*names, column].index(column)

    def _has_notes(self, row: _Row) -> bool:
        filled = {plain_name(self._header[position]) for position, cell in row.cells.items() if cell}
        return not filled <= {*COLUMNS, *BOX_COLUMNS}

    def _new_row(self, entry: Entry) -> _Row:
        cells = {"path": as_text(path_from(str(self.path.parent), entry.place.path))}
        cells |= {name: str(corner) for name, corner in zip(BOX_COLUMNS, entry.place.box or ())}
        return self._filled({self._position(name): cell for name, cell in cells.items()}, entry)

    def _filled(self, cells: dict[int, str], entry: Entry) -> _Row:
        status, labels = entry.answer or ("", ())
        label = label_text(labels) if self.multi_label else "".join(labels)
        written = {"label": label, "status": status, "chosen": entry.chosen, "content": entry.content}
        return _Row(cells | {self._position(name): cell for name, cell in written.items()}, entry)
