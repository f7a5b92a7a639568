"""Making student and solution copies from a lab's master.

A master runs as it stands. Its solutions lie between `# BEGIN SOLUTION` and `# END SOLUTION`.
In a student's copy, an indented one becomes `raise NotImplementedError`. One at the margin becomes
a blank for the last name that it assigns, so the answer must come last.
A copy gets the seed's numbers in place of `{{name}}` in prose and `lab.numbers["name"]` in code.
"""

import json
import re
from pathlib import Path

from . import FORMAT, LABS, VERSIONS

_IN_WHEEL = Path(__file__).with_name("masters")
MASTERS = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "notebooks" / "labs"
_NOTEBOOKS = sorted(MASTERS.glob("lab?-*.ipynb"))
_SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)\n *# END SOLUTION$", re.M | re.S)
_NUMBER = re.compile(r'\{\{(\w+)\}\}|lab\.numbers\["(\w+)"\]')


def student_copies(seed: int = 0) -> dict[str, str]:
    """The text of each lab's notebook, without its solutions, by file name."""
    return {master.name: _copy(master, seed, solutions=False) for master in _NOTEBOOKS}


def solution_copies(seed: int = 0) -> dict[str, str]:
    return {master.name: _copy(master, seed, solutions=True) for master in _NOTEBOOKS}


def _copy(master: Path, seed: int, *, solutions: bool) -> str:
    notebook = json.loads(master.read_text("utf-8"))
    lab = master.name.split("-")[0]
    numbers = LABS[lab].numbers(seed)
    for cell in notebook["cells"]:
        source = _SOLUTION.sub(r"\2" if solutions else _blank, "".join(cell["source"]))
        source = _NUMBER.sub(lambda match: str(numbers[match[1] or match[2]]), source)
        source = source.replace(f'Lab("{lab}", seed=0', f'Lab("{lab}", seed={seed}')
        if solutions and cell is notebook["cells"][0]:
            source = source.replace("\n", " (solutions)\n", 1)
        cell["source"] = source.splitlines(keepends=True)
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    stamp = {"format": FORMAT, "version": VERSIONS[lab], "lab": lab, "seed": seed}
    notebook["metadata"]["squared_relu"] = stamp
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _blank(solution: re.Match[str]) -> str:
    indent, code = solution.groups()
    if indent:
        return f"{indent}raise NotImplementedError  # replace this line with your code"
    name, value = re.findall(r"^(\w+) = (.*)", code, re.M)[-1]
    if value.endswith('"""'):
        return f'{name} = r"""\n\n"""'
    return f"{name} = ...  # replace the dots with a number, or with a calculation"
