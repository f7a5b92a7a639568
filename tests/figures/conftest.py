import contextlib
import json

import pytest
from anywidget import AnyWidget

from squared_relu.figures.kit import live
from tests.browser import browser, watched_page  # noqa: F401


@pytest.fixture
def open_page(browser):  # noqa: F811
    """Opens blank pages. An error logged on any of them fails the test."""
    pages = []
    with contextlib.ExitStack() as stack:

        def open_one(**options):
            pages.append(stack.enter_context(watched_page(browser, **options)))
            return pages[-1]

        yield open_one
    assert [problem for page in pages for problem in page.problems] == []


@pytest.fixture
def js(open_page):
    """`js("gate")("product", a, b)` calls a function of `js/gate.js` in Chromium."""

    def load(name):
        page = open_page()
        page.add_script_tag(content=f'"use strict";{live.script(name)}')

        def call(function, *arguments):
            # Python writes NaN and Infinity as JavaScript spells them.
            literal = json.dumps(arguments, default=lambda array: array.tolist())
            return page.evaluate(f"""async () => {{
              const plain = (v) => ArrayBuffer.isView(v) || Array.isArray(v) ? Array.from(v, plain)
                : v && typeof v === "object"
                ? Object.fromEntries(Object.entries(v).map(([k, item]) => [k, plain(item)])) : v;
              return plain(await ({function})(...{literal}));
            }}""")

        return call

    return load


@pytest.fixture
def mount(open_page):
    """`mount(figure)` gives a page that shows a live figure as the site does."""

    def show(figure, **options):
        page = open_page(**options)
        page.set_content(f'<!doctype html><html lang="en"><main>{figure.html()}</main>')
        page.locator("[data-figure]").wait_for()
        return page

    return show


# What JupyterLab gives a widget's script, with a test in place of the kernel.
MODEL = """async (script) => {
  const listeners = new Set();
  const model = {
    on: (_, listener) => listeners.add(listener),
    off: (_, listener) => listeners.delete(listener),
    send: (request) => requests.push(request),
  };
  window.requests = [];
  window.deliver = (reply) => [...listeners].forEach((listener) => listener(reply));
  (await import(`data:text/javascript,${encodeURIComponent(script)}`)).default.render({ model });
}"""


@pytest.fixture
def outputs(monkeypatch):
    """`outputs(figure)` gives what a cell that ends in `figure` would save."""

    def run(figure):
        bundles = []
        monkeypatch.setattr(live, "display", lambda bundle, **_: bundles.append(bundle))
        figure._ipython_display_()
        return bundles

    return run


@pytest.fixture
def linked(mount, outputs, monkeypatch):
    """`linked(figure)` gives a page, and a function that has Python answer its oldest request."""

    def show(figure):
        widgets = []
        monkeypatch.setattr(AnyWidget, "open", lambda widget: widgets.append(widget))
        monkeypatch.setattr(AnyWidget, "model_id", "link")
        outputs(figure)
        [link], page = widgets, mount(figure)
        page.evaluate(MODEL, link._esm)
        monkeypatch.setattr(link, "send", lambda reply: page.evaluate("deliver", reply))
        return page, lambda: link._handle_custom_msg(page.evaluate("requests.shift()"), [])

    return show
