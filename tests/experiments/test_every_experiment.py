"""Runs every experiment to its end, on tiny settings."""

import re
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError

import pytest
import torch

from squared_relu import bench, records
from squared_relu.bench import suite
from squared_relu.cli import main
from squared_relu.experiments import (
    benchmarks,
    clipping,
    conversion,
    engines,
    gating,
    runner,
    runs,
    stability,
    stability_gpt,
    survey,
    training,
    translation,
    wide,
    widths,
)
from squared_relu.experiments.registry import EXPERIMENTS
from squared_relu.gpt import GPTConfig, TrainConfig, checkpoint, trainer
from squared_relu.gpt.corpus import text_file
from squared_relu.relufy import Recipe
from tests.tiny_models import letters, tiny

TINY = GPTConfig(dim=6, layers=1, context=8)
BRIEF = TrainConfig(steps=2, warmup=0, lr=0.256)
RECIPE = Recipe(tokens=1024, steps=2)
CASES = [suite.Case("block", (16, 64), backend="auto")]


def brief(treatments):
    return {name: replace(setting, steps=1) for name, setting in treatments.items()}


def one_call_each(contenders, *, rounds, **_):
    for contender in contenders.values():
        for number in range(rounds):
            contender(number)
    return dict.fromkeys(contenders, bench.Timing((1.0,) * rounds))


def convert_here(recipe, out, device):
    assert main(["relufy", conversion.GPT2, f"--out={out}", *recipe.flags()]) == 0


SETTINGS = {
    gating: {
        "BUDGETS": (96,),
        "SEEDS": (0,),
        "RATES": (0.05,),
        "fit": partial(gating.fit, steps=1),
    },
    runs: {"OPENING": 1},
    training: {
        "MODELS": dict.fromkeys(training.MODELS, TINY),
        "TRAINING": BRIEF,
        "SEEDS": (1,),
        "RIVAL_SEEDS": (1,),
        "PENALTY_SEEDS": (1,),
        "SHIPPED_MODEL": TINY,
        "SHIPPED_TRAINING": replace(BRIEF, revive=1),
        "NANOGPT_MODEL": TINY,
        "NANOGPT_TRAINING": BRIEF,
        "race": one_call_each,
    },
    widths: {
        "MODEL": TINY,
        "TRAINING": BRIEF,
        "SEEDS": (1,),
        "race": one_call_each,
    },
    stability: {
        "TREATMENTS": brief(stability.TREATMENTS),
        "SEEDS": (0,),
        "MAP_SEEDS": (0,),
        "SCALES": (1,),
        "RATES": (0.1,),
    },
    clipping: {"TREATMENTS": brief(clipping.TREATMENTS)},
    stability_gpt: {
        "GPTConfig": lambda kind: replace(TINY, ffn=kind),
        "STEPS": 1,
        "BLOCK_STEPS": 1,
        "SEEDS": (0,),
        "BLOCK_SEEDS": (0,),
    },
    benchmarks: {
        "Runner": partial(suite.Runner, pool_bytes=0),
        "BlockBench": partial(bench.BlockBench, pool_bytes=0),
        "kernel_cases": lambda: CASES,
        "auto_cases": lambda: CASES,
        "DIM": 16,
        "TOKENS": 4,
        "ZEROS": (0.9,),
        "ROUNDS": 1,
    },
    survey: {"SHARES": (0.5,)},
    conversion: {
        "WHOLE": RECIPE,
        "QUICK": RECIPE,
        "convert": convert_here,
    },
    translation: {
        "PROMPTS": ["a b c", "d e", "f", "g h i j"],
        "TASKS": ["a b c"],
        "SENTENCES": ["a b c"],
        "MAX_TOKENS": 3,
        "BATCHES": (1, 2),
        "ROUNDS": 1,
        "LONG_PROMPT": 8,
        "race": one_call_each,
    },
    engines: {"MAX_TOKENS": 3, "race": one_call_each, "find_spec": lambda _: None},
    wide: {
        "SHAPE": (128, 64),
        "PROMPT": 8,
        "race": one_call_each,
        "_in_new_process": lambda weights: wide._memory(weights, wide.SHAPE, wide.PROMPT),
    },
}


@pytest.fixture
def shrunk(tmp_path, monkeypatch):
    """An empty folder to work in, but for a short text."""
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("To be, or not to be.\n" * 50, encoding="utf-8")
    corpus = text_file("text")
    for module in runner, trainer, stability_gpt:
        monkeypatch.setattr(module, "standard_library", lambda: corpus)
    for module, settings in SETTINGS.items():
        for name, value in settings.items():
            monkeypatch.setattr(module, name, value)


def shape(value):
    """The keys at every depth, but for those that name a model's layers or a machine's peers."""
    if isinstance(value, list):
        return [shape(value[0])]
    if isinstance(value, dict):
        for mark, config in ("init_scale", GPTConfig), ("warmup", TrainConfig):
            if mark in value:  # a setting that a record leaves out has its default
                value = asdict(config()) | value
        keys = [key for key in value if key not in ("timings", "zeros")]
        return {key: shape(value[key]) for key in keys if not re.search("CTranslate2|llama", key)}
    return None


def assert_has_the_recorded_shape(name):
    fresh = records.read_record(f"out/{name}.json")
    assert fresh.keys() == records.recorded(name).keys()
    assert shape(fresh["results"]) == shape(records.recorded(name)["results"]), name


def test_a_bare_reproduce_finishes_with_nothing_prepared(shrunk):
    for name in [
        *survey.MODELS,
        conversion.GPT2,
        translation.LLAMA,
    ]:  # a folder of that name comes before the Hub
        family = "t5" if "t5" in name else "gpt2" if "gpt2" in name else "llama"
        model = tiny(family)
        model.generation_config.eos_token_id = None
        model.save_pretrained(name)
        letters().save_pretrained(name)
    assert main(["reproduce", "--out", "out"]) == 0
    for experiment in EXPERIMENTS:
        if not experiment.text:
            assert_has_the_recorded_shape(experiment.name)


@pytest.mark.parametrize("name", ["kinds", "nanogpt", "penalty", "shipped"])
def test_a_training_experiment_runs_to_the_end_on_its_device(name, shrunk, monkeypatch):
    asked = set()
    monkeypatch.setattr(trainer, "pick_device", lambda name: asked.add(name) or torch.device("cpu"))
    monkeypatch.setattr(training, "MODELS", {"relu2": TINY})
    [experiment] = [each for each in EXPERIMENTS if each.name == name]
    runner.run_experiment(experiment, Path("out"), device="mps", text="text")
    assert asked == {"mps"}
    if name == "nanogpt":
        assert_has_the_recorded_shape(name)
    if name == "shipped":
        assert checkpoint.load(Path("out", checkpoint.SHIPPED_NAME)).config == TINY


def test_a_conversion_that_fails_is_not_overlooked(tmp_path):
    (tmp_path / "earlier").touch()
    with pytest.raises(CalledProcessError):
        conversion.convert(RECIPE, tmp_path, "cpu")


def test_an_engine_agrees_only_with_every_token_and_is_timed_for_each(monkeypatch):
    monkeypatch.setattr(engines, "race", one_call_each)
    written = {"exact": [1, 2, 3, 4], "lossy": [1, 9, 3, 4], "short": [1, 2]}
    fixed = {name: lambda _, tokens=tokens: tokens for name, tokens in written.items()}
    turns = engines.take_turns(fixed, ["a prompt", "another"])
    assert turns["same"] == {"exact": 2, "lossy": 0, "short": 0}
    assert turns["seconds_per_token"]["short"] == [0.5, 0.5]
