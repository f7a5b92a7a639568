"""Imports run one way: a part of the package imports only the parts listed before it, or itself."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import squared_relu

BENEATH = ["__version__", "simulator", "files", "machine"]
CORE = ["layers", "kernels", "ffn", "finding", "zeros", "edits", "operators", "sparse", "inplace"]
CORE += ["convert", "decoder"]
ABOVE = ["records", "pretrained", "intervals", "gpt", "bench", "relufy", "experiments", "figures"]
ORDER = [*BENEATH, *CORE, *ABOVE, "classroom", "cli", "__main__"]
ROOT = Path(squared_relu.__file__).parent


def names_imported(path):
    """Each imported name below `squared_relu`, such as "kernels.screen.Screen"."""
    package = ".".join(path.relative_to(ROOT.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            dots = "." * getattr(node, "level", 0)
            for alias in node.names:
                name = ".".join(filter(None, (getattr(node, "module", None), alias.name)))
                name = resolve_name(dots + name, package)
                if name.removeprefix("squared_relu.") in squared_relu.__all__:
                    name = f"{getattr(squared_relu, alias.name).__module__}.{alias.name}"
                if name.startswith("squared_relu."):
                    yield name.removeprefix("squared_relu.")


IMPORTS = {
    (path.relative_to(ROOT).parts[0].removesuffix(".py"), name)
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
    for name in names_imported(path)
}
EDGES = {(user, name.split(".")[0]) for user, name in IMPORTS}


def test_imports_run_one_way():
    assert ("experiments", "gpt") in EDGES
    assert {(user, used) for user, used in EDGES if ORDER.index(used) > ORDER.index(user)} == set()


def test_the_core_needs_only_the_simulator_and_the_machine():
    assert {used for user, used in EDGES if user in CORE} <= {*CORE, "simulator", "machine"}


def test_the_simulator_stands_alone():
    assert {used for user, used in EDGES if user == "simulator"} <= {"simulator"}


def test_nothing_is_imported_by_a_string():
    assert [path.name for path in ROOT.rglob("*.py") if b"import_module" in path.read_bytes()] == []
