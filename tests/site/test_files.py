"""The files of the built book: its links, and what it gives away."""

import json
import re
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from make import ROOT
from publishing.contents import pages
from squared_relu.classroom.labs.copies import student_copies

pytestmark = pytest.mark.site


@pytest.fixture(scope="module")
def parsed(site):
    paths = [site / f"{name}.html" for name in pages(ROOT)]
    return {path: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in paths}


def test_no_link_within_the_site_is_dead(parsed):
    anchors = {path: {"", *(tag["id"] for tag in page(id=True))} for path, page in parsed.items()}
    dead = []
    for path, page in parsed.items():
        for link in page("a", href=True):
            url = urlsplit(link["href"])
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            known = anchors.get(target, {url.fragment})
            if not url.scheme and not (target.exists() and url.fragment in known):
                dead.append(f"{path.name}: {link['href']}")
    assert dead == []


def test_a_downloaded_notebook_links_to_no_file_that_is_not_beside_it(site):
    notebooks = [json.loads(path.read_bytes()) for path in site.glob("_sources/*/*.ipynb")]
    assert len(notebooks) == sum(not name.startswith("book/") for name in pages(ROOT))
    cells = [cell for notebook in notebooks for cell in notebook["cells"]]
    prose = "\n\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    links = BeautifulSoup(MarkdownIt().render(prose), "html.parser")("a", href=True)
    assert [link["href"] for link in links if not urlsplit(link["href"]).scheme] == []


def test_launch_buttons_show_only_when_the_repository_is_set(parsed):
    config = yaml.safe_load((ROOT / "_config.yml").read_text("utf-8"))
    shown = any(page.select(".dropdown-launch-buttons") for page in parsed.values())
    assert shown == bool(config["repository"]["url"])


def test_the_labs_are_the_student_copies_and_no_master_is_there(site):
    served = {path.relative_to(site).as_posix(): path for path in site.rglob("lab*.ipynb")}
    assert served.keys() == {f"_sources/labs/{name}" for name in student_copies()}
    for name, text in student_copies().items():
        copy = served[f"_sources/labs/{name}"].read_text("utf-8")
        assert re.sub(r"(REPOSITORY = \W+)https[^\\]*", r"\1", copy) == text
    assert not (site / "notebooks" / "labs").exists()


def test_every_live_figure_is_on_some_page(parsed):
    scripts = {path.stem for path in (ROOT / "squared_relu/figures/js").glob("*.js")}
    text = "".join(str(page) for page in parsed.values())
    assert {name for name in scripts if f'{{"name":"{name}","title"' not in text} == set()
