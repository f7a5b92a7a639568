"""Records: results stored as JSON, with the command, versions and hardware that made them.

Every record has the keys `format`, `version`, `name`, `command`, `date`, `versions`, `hardware`
and `results`. The book's own records ship in the folder `recorded`.
"""

import datetime
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .files import MB, InputError, read_text, write_atomically
from .machine import hardware, versions

FORMAT = "squared-relu record"
VERSION = 1
LIMIT = 20 * MB
SHIPPED = Path(__file__).with_name("recorded")
_INNERMOST = re.compile(r"[\[{]\n[^\[\]{}]*[\]}]")

Record = dict[str, Any]


def make_record(
    name: str, command: str, results: object, *, device: str = "cpu", **more: object
) -> Record:
    """Wrap `results` with their provenance. `more` adds keys such as `seeds` or `corpus`."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": name,
        "command": command,
        "date": datetime.date.today().isoformat(),
        "versions": versions(),
        "hardware": hardware(device),
        **more,
        "results": results,
    }


def write_record(path: str | Path, record: Record) -> None:
    """Write strict JSON, which browsers can read too: NaN and infinities become null."""
    strict = json.loads(json.dumps(record, default=asdict), parse_constant=lambda _: None)
    text = json.dumps(strict, indent=1, ensure_ascii=False)
    # Each innermost list or object goes on one line, so that the file is short and diffs well.
    text = _INNERMOST.sub(lambda found: re.sub(r"\n *", "", found[0].replace(",\n", ", \n")), text)
    write_atomically(path, text + "\n")


def read_record(path: str | Path) -> Record:
    text = read_text(path, limit=LIMIT)
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{path} is not a squared-relu record")
    if record.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {record.get('version')!r}, and this release reads version "
            f"{VERSION}; a newer squared-relu may open it"
        )
    if missing := {"name", "command", "date", "versions", "hardware", "results"} - record.keys():
        raise InputError(f"{path} is damaged: it has no {', '.join(sorted(missing))}")
    for key in ("versions", "hardware"):
        if not isinstance(record[key], dict):
            raise InputError(f"{path} is damaged: {key} is not a JSON object")
    return record


def recorded(name: str) -> Record:
    """One of the book's records."""
    return read_record(SHIPPED / f"{name}.json")
