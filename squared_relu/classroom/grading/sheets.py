"""CSV files that spreadsheets have saved, or will open."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from io import StringIO
from itertools import product, zip_longest
from pathlib import Path

from ...files import MB, InputError, decode_text, likely_encodings, read_bytes

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell may start after
# either of those, or on any line.
_FORMULA = re.compile(r'(?<![^;\t\r\n])(?=(?:"|[^\S\t\r\n])*[-=+@])')

Row = dict[str, str]  # a cell that the sheet lacks reads as empty


@dataclass(frozen=True)
class Sheet:
    header: dict[str, str]  # each column's heading, by its key in a row
    rows: list[Row]
    separator: str = ","
    encoding: str = "utf-8"

    def check_spelling(self, path: Path, columns: Iterable[str]) -> None:
        """Refuse the sheet if the instructor's own columns, alone, suggest another encoding.

        An encoding is guessed from a whole file, and most of ours is English whatever they typed.
        """
        text = " ".join(row[c] for row, c in product(self.rows, columns) if not row[c].isascii())
        if text and not self.encoding.lower().startswith("utf"):
            data = text.encode(self.encoding)
            if text not in (data.decode(other, "replace") for other in likely_encodings(data)):
                raise InputError(
                    f"{path} does not name its encoding, so {text[:60]!r} may be misread; "
                    "save it as CSV in UTF-8"
                )


def read_sheet(path: Path, needed: list[str], known: list[str], *, as_typed: bool = False) -> Sheet:
    """A sheet whose header holds all the `needed` columns, and may be any of its rows.

    The `known` columns, which include those, are found in any case and keyed as given.
    Unless `as_typed`, the cells are tidied and a title above the header is left out.
    """
    data = read_bytes(path, limit=50 * MB)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook; save it as CSV")
    text = re.sub(r"\Asep=.\n", "", decode_text(data, str(path)))  # a hint for Excel
    table, top, separator = _split(path, text, needed)
    if not as_typed:
        table = [list(map(tidy, cells)) for cells in table]
    headings = table[top] + [""] * (max(map(len, table)) - len(table[top]))
    names = list(map(tidy, headings))
    for name in known:
        places = [place for place, cell in enumerate(names) if cell.lower() == name.lower()]
        places = [place for place in places if names[place] == name] or places
        if len(places) > 1:
            raise InputError(f"{path} has {len(places)} columns called {name}; rename the others")
        if places:
            headings[places[0]] = name
    header: dict[str, str] = {}
    for place, heading in enumerate(headings):
        header[f"column {place} again" if heading in header else heading] = heading
    above = [cells for cells in table[:top] if as_typed or sum(map(bool, cells)) > 2]
    body = [cells for cells in above + table[top:] if any(cells) and cells != table[top]]
    rows: list[Row] = [defaultdict(str, zip_longest(header, cells, fillvalue="")) for cells in body]
    return Sheet(header, rows, separator, likely_encodings(data)[0])


def _split(path: Path, text: str, needed: list[str]) -> tuple[list[list[str]], int, str]:
    """The cells, the header's place, and the first separator that gives such a header."""
    wanted = set(map(str.casefold, needed))
    for padded, separator in product((False, True), ",;\t"):
        lines = StringIO(text)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
        table: list[list[str]] = []
        damage = None
        try:
            table.extend(reader)
        except csv.Error as error:
            damage = error
        for top, cells in enumerate(table):
            if wanted <= {cell.rstrip().casefold() for cell in cells}:
                if damage:
                    raise InputError(f"{path} is damaged near line {reader.line_num}: {damage}")
                return table, top, separator
    raise InputError(f"{path} has no header with the columns {', '.join(needed)}")


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip()


def read_number(text: str) -> float | None:
    """A number such as 4.5, 4,5 or 4.5E+00; None for anything else, or below zero."""
    text = unicodedata.normalize("NFKC", text).strip().replace(",", ".")
    return float(text) if re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text) else None


def format_sheet(rows: Iterable[Iterable[object]], *, as_typed: bool = False) -> str:
    sheet = StringIO()
    csv.writer(sheet).writerows(row if as_typed else map(as_text, row) for row in rows)
    return sheet.getvalue()


def as_text(cell: object) -> str:
    """Text that stays text: an apostrophe before what could start a formula, and no controls."""
    return _FORMULA.sub("'", _CONTROL.sub("\ufffd", str(cell)))
