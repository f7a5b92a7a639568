"""Putting the editors into the site: marking the listings that become one, and copying the files.

Each listing stays in its page as it was, so a page is whole wherever the editors cannot start.
"""

import filecmp
import io
import json
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.osutil import relative_uri

from squared_relu.files import write_atomically

from .. import sources
from ..chapters import PAGE
from ..contents import has_editors
from . import CHAPTER, LAB, install

FOLDER = "_static/editors"
# What the worker imports. The packages' own `__init__.py` files need torch, and are left out.
_MODULES = {
    "squared_relu/simulator": "*",
    "squared_relu/classroom/labs": "cells comparing exercises kernel_checks lab3 pictures",
    "publishing/editors": "answers chapter reads",
}
_KERNEL = re.compile(r"(@triton\..*?^def (\w+)\(.*?)(?:\n\n\n(?=\S)(.*))?", re.M | re.S)
_SERVED = (
    "A browser cannot start them in a page that was opened as a file. Run "
    "<code>python make.py book</code>, or run <code>python -m http.server</code> in the site's "
    "folder, and open the address that it prints."
)
_INSTALLED = (
    "This copy of the book was built without npm, or could not install them. Install Node.js, "
    "which includes npm, and run <code>python make.py book</code> again."
)


def connect(app: Sphinx) -> None:
    app.connect("builder-inited", copy_files, priority=700)
    app.connect("doctree-resolved", mark_listings)
    app.connect("html-page-context", add_stylesheet)


def copy_files(app: Sphinx) -> None:
    root, target = Path(app.srcdir), Path(app.outdir, FOLDER)
    if sources.only_page() or not has_editors(root):
        return
    if PAGE not in os.environ:  # as under `jupyter-book build .`
        install.install(root)
    shutil.copytree(install.HERE / "static", target, copy_function=_update, dirs_exist_ok=True)
    if (installed := install.folder(root)).exists():
        shutil.copytree(installed, target, copy_function=_update, dirs_exist_ok=True)
        write_atomically(target / "book.zip", _archive(root))
        large = sorted(
            [*installed.glob("*.zip"), *installed.glob("*.gzipped"), target / "book.zip"]
        )
        sizes = {path.name: path.stat().st_size for path in large}
        write_atomically(target / "sizes.json", json.dumps(sizes))


def _update(source: str, target: str) -> None:
    """A reader may be fetching the file while the book is built."""
    if not (Path(target).exists() and filecmp.cmp(source, target, shallow=False)):
        write_atomically(target, Path(source).read_bytes())


def _archive(root: Path) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for package, modules in _MODULES.items():
            for module in modules.split():
                for path in sorted((root / package).glob(f"{module}.py")):
                    member = zipfile.ZipInfo(f"{package}/{path.name}")  # with no date
                    archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return file.getvalue()


def add_stylesheet(app: Sphinx, page: str, *_: Any) -> None:
    if page in (LAB, CHAPTER):
        app.add_css_file("editors/editors.css")


def mark_listings(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if page not in (LAB, CHAPTER):
        return
    for listing in list(doctree.findall(nodes.literal_block)):
        code = listing.astext().rstrip()
        if kernel := _KERNEL.fullmatch(code):
            parts = _within("kernel-editor", _like(listing, kernel[1]), kernel[2])
            parts += [_like(listing, kernel[3])] if kernel[3] else []  # its launch, in PyTorch
        elif essay := re.fullmatch(r'(\w+) = r"""\s*"""', code):
            parts = _within("written-answer", listing.deepcopy(), essay[1])
        elif code == "lab.check()":
            parts = _within("hand-in", listing.deepcopy())
        elif page == LAB and "cell_input" in listing.parent["classes"]:
            tag = "notebook-check" if code.startswith("lab.check(") else "notebook-only"
            parts = _within(tag, listing.deepcopy())
        else:
            continue
        place = listing.parent.index(listing)
        listing.parent[place : place + 1] = parts
    if page == LAB:
        after: nodes.Node = next(doctree.findall(nodes.title))
    else:
        after = next(filter(_holds_an_editor, doctree.findall(nodes.container))).previous_sibling()
    after.parent.insert(after.parent.index(after) + 1, _notice(app, page))


def _holds_an_editor(cell: nodes.container) -> bool:
    return any(raw.astext().startswith("<kernel-editor") for raw in cell.findall(nodes.raw))


def _like(listing: nodes.literal_block, code: str) -> nodes.literal_block:
    return nodes.literal_block(code, code, **listing.attributes)


def _within(tag: str, listing: nodes.Node, name: str = "") -> list[nodes.Node]:
    return [
        _html(f'<{tag} data-name="{name}">' if name else f"<{tag}>"),
        listing,
        _html(f"</{tag}>"),
    ]


def _notice(app: Sphinx, page: str) -> nodes.raw:
    """How to get the editors. Where they can start, their script replaces it."""
    installed = install.folder(Path(app.srcdir)).exists()
    text = "This page can give each kernel an editor and a Run button. "
    text += _SERVED if installed else _INSTALLED
    notice = f'<div class="editors-notice">{text}</div>'
    if not installed:
        return _html(notice)
    script = relative_uri(page, f"{FOLDER}/{'lab' if page == LAB else 'chapter'}.js")
    return _html(
        f"""{notice}<script type="module">
if (location.protocol !== "file:") {{
  const notice = document.querySelector(".editors-notice");
  notice.textContent = "The editors are loading.";
  import("{script}").catch((error) => {{
    notice.textContent = `The editors could not start: ${{error.message}}`;
  }});
}}</script>"""
    )


def _html(text: str) -> nodes.raw:
    return nodes.raw(text=text, format="html")
