"""`make.py lab` in a new clone: a student's labs, and every live figure with a real kernel."""

import contextlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from make import ROOT
from squared_relu.classroom.labs.copies import student_copies
from tests import browser as checks
from tests.figures import cells
from tests.site.projects import Make, clone, write, write_notebook

SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # or cells off the screen are hidden
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


def from_chapter(*marks):
    """One cell, from several of a chapter's. Only the last one's output stays."""
    *earlier, last = cells.sources(*marks)
    clear = "from IPython.display import clear_output\nclear_output()"
    return "\n".join([*earlier, clear, last]).replace("steps=600", "steps=1")


FIGURES = {name: from_chapter(*marks) for name, marks in cells.LIVE.items()}
FIGURES["roofline"] = f"globals().update({cells.MEASURED})\n{FIGURES['roofline']}"
for name in ("race", "speedup"):
    FIGURES[name] = f"from squared_relu.figures.{name} import {name}_figure\n{name}_figure()"
PANELS = {name: from_chapter(*marks) for name, marks in cells.PANELS.items()}
BOXED = "import ipywidgets\nipywidgets.VBox([speedup_figure()])"
CELLS = {**FIGURES, **PANELS, "boxed": BOXED}
SCRIPTS = sorted(path.stem for path in (ROOT / "squared_relu/figures/js").glob("*.js"))


IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The one JupyterLab of these tests, with its `root`, `url` and `token`."""
    home = tmp_path_factory.mktemp("lab")
    root = clone(home / "clone")
    for name, values in SETTINGS.items():
        write(home / f"settings/@jupyterlab/{name}.jupyterlab-settings", json.dumps(values))
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    options = ["--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1"]
    options += ["--port=0", "--LabApp.extension_manager=readonly"]
    with Make(root, "lab", *options, **{k: str(home / v) for k, v in folders.items()}) as make:
        make.until(lambda: list(home.glob("runtime/jpserver-*-open.html")))
        facts = json.loads(next(home.glob("runtime/jpserver-*.json")).read_text("utf-8"))
        yield SimpleNamespace(root=root, url=facts["url"], token=facts["token"])


@contextlib.contextmanager
def notebook_open(browser, server, name):
    """A page that shows the notebook `name` alone, in a workspace of its own, with a kernel."""
    with checks.watched_page(browser) as page:
        page.goto(f"{server.url}lab/workspaces/{Path(name).stem}/tree/{name}?token={server.token}")
        page.wait_for_function(IDLE)
        yield page


def test_a_student_lands_on_blank_labs_and_cannot_reach_a_master(browser, server):
    name = "lab1-gates-and-gradients.ipynb"
    master = server.root / "notebooks/labs" / name
    before = master.read_text("utf-8")
    assert "# BEGIN SOLUTION" in before
    with checks.watched_page(browser) as page:
        page.goto(f"{server.url}?token={server.token}")
        listed = page.locator(".jp-DirListing-itemText")
        listed.get_by_text(name).dblclick()
        assert listed.all_inner_texts() == list(student_copies())
        page.wait_for_function(IDLE)
        shown = page.evaluate("jupyterapp.shell.currentWidget.model.toString()")
        assert "SOLUTION" not in shown and "raise NotImplementedError" in shown

        page.evaluate(
            """async () => {
              const notebook = jupyterapp.shell.currentWidget;
              notebook.model.cells.get(3).sharedModel.setSource("my own answer");
              await notebook.context.save();
            }"""
        )
        assert "my own answer" in (server.root / "labs" / name).read_text("utf-8")
        assert page.problems == []

        names, *refusals = page.evaluate(
            """async ([master, content]) => {
              const files = jupyterapp.serviceManager.contents, why = error => error.message;
              return [
                (await files.get("notebooks")).content.map(entry => entry.name),
                await files.get(master).catch(why),
                await files.save(master, {type: "notebook", format: "json", content}).catch(why),
              ];
            }""",
            [f"notebooks/labs/{name}", json.loads(shown)],
        )
        assert "01-the-block.ipynb" in names and "labs" not in names
        assert all("404" in refusal for refusal in refusals), refusals
    assert master.read_text("utf-8") == before


@pytest.fixture(scope="module")
def lab(browser, server):
    # Beside the chapters it imports the installed package, whose kernels need compiling only once.
    write_notebook(server.root / "notebooks/all.ipynb", *CELLS.values())
    with notebook_open(browser, server, "notebooks/all.ipynb") as page:
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => {})")
        assert page.locator("[data-mime-type$=stderr]").all_inner_texts() == []
        yield page


@pytest.fixture
def page(lab):
    lab.problems.clear()
    yield lab
    assert lab.problems == []


def output(page, name):
    return page.locator(".jp-CodeCell").nth(list(CELLS).index(name)).locator(".jp-OutputArea")


@pytest.mark.parametrize("name", ["speedup", "boxed"])
def test_the_speedup_is_measured_by_the_packages_kernel(page, name):
    page.locator("[data-figure=speedup]").nth(1).wait_for()  # the box, so the widgets have loaded
    figure = output(page, name).locator("[data-figure]")
    figure.get_by_role("slider").fill("0.75")
    figure.get_by_text("at 75% zeros, where").or_(figure.get_by_text("Failed")).wait_for()
    assert "The package's kernel" in figure.inner_text()
    assert float(figure.locator("[data-measured]").last.get_attribute("data-measured")) > 0


def test_an_interrupt_ends_the_timing_or_lets_it_finish(page):
    """Which it does depends on whether the kernel handles widgets in its main thread."""
    figure = output(page, "speedup")
    figure.get_by_role("slider").fill("0.5")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.interrupt()")
    figure.get_by_text(re.compile("at 50% zeros, where|KeyboardInterrupt")).wait_for()


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_live_figure_answers_the_keyboard(page, name):
    figure = page.locator(f"[data-figure={name}]").first
    control = figure.locator(checks.CONTROLS).first
    assert checks.changes(figure, lambda: checks.by_keyboard(control), checks.PATIENCE_MS)


@pytest.mark.parametrize(
    "name, control, choice, words",
    [
        ("train_both", "Clip at", "1", "ReLU²: final loss"),
        ("train", "Block", "GELU", re.compile("Step 300 of 300: .*, 0% zeros")),
        ("sweep", "Tokens", "2", "95% zeros"),
    ],
)
def test_a_panel_opens_with_a_run_and_replaces_it(page, name, control, choice, words):
    panel = output(page, name)
    first = panel.locator(".widget-output .sr-plot").element_handle()
    panel.get_by_label(control).select_option(label=choice)
    panel.get_by_role("button", name="Run Interact").click()
    first.wait_for_element_state("hidden")
    panel.get_by_text(words).wait_for()
    expect(panel.get_by_role("button")).to_be_enabled(timeout=checks.PATIENCE_MS)
    expect(panel.locator(".sr-plot > svg")).to_have_count(1)
    assert panel.locator("[data-mime-type$=stderr]").all_inner_texts() == []


def test_an_interrupt_stops_a_long_training(page):
    panel = output(page, "train")
    panel.get_by_label("Steps").select_option(label="10000")
    panel.get_by_role("button", name="Run Interact").click()
    panel.get_by_text("of 10000").wait_for()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.interrupt()")
    panel.get_by_text("KeyboardInterrupt").first.wait_for()
    expect(panel.get_by_role("button", name="Run Interact")).to_be_enabled()


def test_figures_follow_the_dark_theme(page):
    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    page.locator("body[data-jp-theme-light=false]").wait_for(state="attached")
    page.locator("#jupyterlab-splash").wait_for(state="detached")
    paper = page.locator("[data-figure]").first.evaluate("f => getComputedStyle(f).backgroundColor")
    assert paper == "rgb(17, 17, 17)"
    assert checks.serious_violations(page, "[data-figure]") == []


def test_after_a_restart_nothing_waits_for_ever_and_the_saved_figures_reopen(page):
    """It ends the kernel, so it comes last."""
    speedup = output(page, "speedup")
    speedup.get_by_role("button", name="Sweep").click()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    speedup.get_by_text(re.compile("run (this|its) cell again", re.I)).wait_for()

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.reload()
    for name in FIGURES:
        output(page, name).locator("[data-figure]").wait_for()
    missed = page.get_by_text("model not found")
    hidden = ["speedup", "training", "race"]  # their links to Python
    plain = [*PANELS, "boxed"]
    expect(missed).to_have_count(len(hidden + plain), timeout=checks.PATIENCE_MS)
    visible = [each.is_visible() for each in missed.all()]
    assert visible == [False] * len(hidden) + [True] * len(plain)
    speedup.get_by_role("button", name="Measure").click()
    speedup.get_by_text("A JavaScript kernel in your browser, not the package's").wait_for()
    page.problems.clear()  # JupyterLab logs each widget that it misses
