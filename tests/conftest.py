import re
import signal
import warnings

import pytest
import torch
from _pytest.runner import runtestprotocol
from hypothesis import HealthCheck, settings

import publishing  # noqa: F401, which makes nbformat quick to import
from squared_relu import pretrained

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl+C, and so would the programs that these tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Two workers would each compile the kernels that these files share, so one worker takes them all.
NUMBA = re.compile(
    r"tests/(test_(sparse|convert)|kernels/test_(backends|backward|choose|cpu|screen|threads))\.py"
)
# The longest go first, so that no worker is left alone with one of them at the end.
LONGEST = re.compile(r"tests/(site/|test_notebooks|kernels/|decoder/)")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `--dist=loadgroup`, keep each file on one worker, which makes its fixtures once."""
    if not getattr(config.option, "loadgroup", False):
        return
    files = {item: item.nodeid.partition("::")[0] for item in items}
    groups = {item: "numba" if NUMBA.match(file) else file for item, file in files.items()}
    items.sort(key=lambda item: (groups[item] != "numba", not LONGEST.match(groups[item])))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[item]))


def pytest_runtest_protocol(item, nextitem):
    """Chromium itself crashes now and then. The test that it was in gets a new one, once."""
    if "browser" not in item.fixturenames:
        return None
    place = {"nodeid": item.nodeid, "location": item.location}
    item.ihook.pytest_runtest_logstart(**place)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    if any(report.failed and "TargetClosedError" in report.longreprtext for report in reports):
        warnings.warn(f"Chromium closed in {item.nodeid}, which ran again", stacklevel=1)
        item.session._setupstate.teardown_exact(None)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(**place)
    return True


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def t5_small():
    """The pretrained model and its tokenizer. Only a failure to download skips the test."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        folder = hub.snapshot_download(
            "google-t5/t5-small", allow_patterns=["*.json", "*.safetensors", "*.model"]
        )
    except Exception as error:
        pytest.skip(f"cannot download google-t5/t5-small: {type(error).__name__}")
    return pretrained.load(folder)
