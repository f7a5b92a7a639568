"""Files that earlier releases wrote still open. `write_stored.py` says how they were made."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from squared_relu import SparseFFN, SquaredReLUFFN, records
from squared_relu.cli import main
from squared_relu.gpt import GPT, GPTConfig, checkpoint
from tests.released.write_stored import OPTDecoderLayer

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(HERE / "stored.zip", folder)
    shutil.unpack_archive(HERE / "pickles.zip", folder / "d8f82d2")
    return folder


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def test_a_checkpoint_gives_the_same_logits(stored):
    saved = recover(stored / "gpt.pt")
    model = checkpoint.load(stored / "run" / "model.safetensors")
    torch.testing.assert_close(model(saved["x"]), saved["y"])


def test_a_record_opens_whole(stored):
    path = stored / "run" / "log.json"
    assert records.read_record(path) == json.loads(path.read_bytes())


def recover(path):
    """By the changelog's recipe, from a dictionary that holds a model."""
    changelog = (HERE.parents[1] / "CHANGELOG.md").read_text("utf-8")
    recipe = re.search(r"```python\n(import pickle.*?)weights = ", changelog, re.DOTALL)[1]
    exec(recipe.replace('"model.pt"', repr(str(path))), names := {})
    return names["saved"]


def dense_twin(name):
    if name.startswith("gpt"):
        return GPT(GPTConfig(dim=8, context=8, conv=True))
    if name.startswith("inline"):
        return nn.Sequential(OPTDecoderLayer())
    return SquaredReLUFFN(8, 20) if name != "screened" else nn.Sequential(SquaredReLUFFN(8, 20))


@pytest.mark.parametrize("release", ["", "d8f82d2"])
@pytest.mark.parametrize(
    "name", ["block", "screened", "inline", "inline-screened", "gpt", "gpt-converted"]
)
def test_the_changelogs_recipe_recovers_every_weight_of_a_pickle(stored, release, name):
    saved, model = recover(stored / release / f"{name}.pt"), dense_twin(name)
    model.load_state_dict(saved["model"].state_dict())
    torch.testing.assert_close(model(saved["x"]), saved["y"])


@pytest.mark.parametrize("name", ["dense", "block", "screened"])
def test_a_pickled_block_loads_as_it_is_and_follows_its_weights(stored, name):
    saved = torch.load(stored / "d8f82d2" / f"{name}.pt", weights_only=False)
    model, x = saved["model"], saved["x"]
    torch.testing.assert_close(model(x), saved["y"])
    assert list(model.state_dict()) == saved["keys"]
    for block in model.modules():
        if isinstance(block, SparseFFN):
            assert block.screen == (name == "screened") and block.down.weight.T.is_contiguous()
    model.load_state_dict({key: 2 * value for key, value in model.state_dict().items()})
    torch.testing.assert_close(model(x), 8 * saved["y"])


def test_a_stored_lab_finds_all_that_it_imports(stored):
    text = "".join(path.read_text("utf-8") for path in stored.glob("class/blank/*.ipynb"))
    imports = set(re.findall(r"from squared_relu[\w.]* import [\w, ]+", text))
    assert len(imports) == 3
    exec("\n".join(imports), {})


def sheet(path, *columns):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return sorted([row[column] for column in columns] for row in csv.DictReader(file))


def test_labs_get_the_same_grades_and_keep_their_marks(stored, tmp_path):
    old, new = stored / "grades", shutil.copytree(stored / "grades", tmp_path / "grades")
    shutil.rmtree(new / "feedback")
    with torch.enable_grad():
        assert main(["grade", str(stored / "class"), "--out", str(new), "--time-limit", "60"]) == 0
    grades = ("file", "student", "lab", "points", "possible", "status")
    assert sheet(new / "grades.csv", *grades) == sheet(old / "grades.csv", *grades)
    assert sheet(new / "grades.csv", "points") == [["0"]] * 3 + [["20"]] * 3
    marks = ("student", "lab", "exercise", "answer", "mark", "comment", "rubric")
    assert sheet(new / "written.csv", *marks) == sheet(old / "written.csv", *marks)
    page = (new / "feedback" / "solved.html").read_text("utf-8")
    assert "3.5 of 5" in page and "Très bien, lab2" in page
