"""CSV files that spreadsheets have saved, or will open."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import product
from pathlib import Path

from ...files import MB, InputError, decode_text, likely_encodings, read_bytes

SHEET_LIMIT = 50 * MB

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell may start after
# either of those, or on any line.
_FORMULA = re.compile(r'(?<![^;\t\r\n])(?=(?:"|[^\S\t\r\n])*[-=+@])')


@dataclass(frozen=True)
class Sheet:
    path: Path
    encoding: str
    separator: str
    header: list[str]
    rows: list[list[str]]

    def check_spelling(self, cells: Iterable[str]) -> None:
        """Refuse the sheet if the instructor's own words, alone, suggest another encoding.

        An encoding is guessed from a whole file, and most of ours is English whatever they typed.
        """
        words = [cell for cell in cells if not cell.isascii()]
        if not words or self.encoding.lower().startswith("utf"):
            return
        text = " ".join(words)
        data = text.encode(self.encoding)
        if text not in (data.decode(encoding, "replace") for encoding in likely_encodings(data)):
            raise InputError(
                f"{self.path} does not name its encoding, so {words[0][:60]!r} may be misread; "
                "save it as CSV in UTF-8"
            )


def read_sheet(
    path: Path, columns: Sequence[str], optional: Sequence[str], *, as_typed: bool = False
) -> Sheet:
    """A sheet whose header holds all of `columns`, and may be any of its rows.

    Commas, semicolons and tabs all separate. Rows are padded to one width, and empty ones dropped.
    The names in `columns` and `optional` are found in any case, and returned as given.
    Unless `as_typed`, the cells are tidied and a title above the header is left out.
    """
    data = read_bytes(path, limit=SHEET_LIMIT)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook; save it as CSV")
    text = re.sub(r"\Asep=.\n", "", decode_text(data, str(path)))  # a hint for Excel
    wanted = set(map(str.casefold, columns))
    for padded, separator in product((False, True), ",;\t"):
        file = StringIO(text)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=padded, strict=True)
        rows, at = list[list[str]](), None
        try:
            for row in filter(any, reader):
                if at is None and wanted <= {cell.rstrip().casefold() for cell in row}:
                    at = len(rows)
                rows.append(row)
        except csv.Error as error:
            if at is not None:
                line = reader.line_num
                raise InputError(f"{path} is damaged near line {line}: {error}") from None
        if at is not None:
            break
    else:
        raise InputError(f"{path} has no header with the columns {', '.join(columns)}")
    width = max(map(len, rows))
    rows = [[cell if as_typed else tidy(cell) for cell in row] for row in rows]
    rows = [row + [""] * (width - len(row)) for row in rows]
    header, names = list(rows[at]), list(enumerate(map(tidy, rows[at])))
    for name in [*columns, *optional]:
        exact = [place for place, cell in names if cell == name]
        places = exact or [place for place, cell in names if cell.lower() == name.lower()]
        if len(places) > 1:
            raise InputError(f"{path} has {len(places)} columns called {name}; rename the others")
        for place in places:
            header[place] = name
    above = [row for row in rows[:at] if as_typed or sum(map(bool, row)) > 2]
    body = [row for row in above + rows[at:] if any(row) and row != rows[at]]
    return Sheet(path, likely_encodings(data)[0], separator, header, body)


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip()


def read_number(text: str) -> float | None:
    """A number such as 4.5, 4,5 or 4.5E+00; None for anything else."""
    text = unicodedata.normalize("NFKC", text).strip().replace(",", ".")
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text) else None


def format_sheet(rows: Iterable[Iterable[object]], *, as_typed: bool = False) -> str:
    sheet = StringIO()
    if not as_typed:
        rows = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(sheet).writerows(rows)
    return sheet.getvalue()


def as_text(cell: str) -> str:
    """Text that stays text: an apostrophe before what could start a formula, and no controls."""
    return _FORMULA.sub("'", _CONTROL.sub("\ufffd", cell))
