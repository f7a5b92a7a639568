"""Computes a small piece of every record again, and compares."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from squared_relu import pretrained
from squared_relu.bench import suite
from squared_relu.bench.training import block_with_zeros
from squared_relu.experiments import (
    benchmarks,
    clipping,
    conversion,
    divergence,
    gating,
    stability,
    stability_gpt,
    survey,
    training,
    translation,
    widths,
)
from squared_relu.experiments.registry import EXPERIMENTS
from squared_relu.experiments.runs import opening
from squared_relu.gpt import Trainer
from squared_relu.gpt.corpus import standard_library
from squared_relu.intervals import critical_t
from squared_relu.records import recorded
from squared_relu.relufy import texts
from squared_relu.zeros import sparsity


def results(name, *path):
    found = recorded(name)["results"]
    for key in path:
        found = found[key]
    return found


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=lambda each: each.name)
def test_a_record_names_its_command_and_its_seeds(experiment):
    record = recorded(experiment.name)
    assert record["command"].startswith(f"squared-relu reproduce {experiment.name}")
    assert record["seeds"] == list(experiment.seeds)


def trainer(model, config, **changes):
    return lambda seed: Trainer(model, replace(config, seed=seed, **changes))


RELU2 = training.MODELS["relu2"]
# For each record: where a run's opening is, its seed, and that run for any seed.
OPENINGS = {
    "kinds": (
        ("blocks", "swiglu", "opening"),
        0,
        trainer(training.MODELS["swiglu"], training.TRAINING),
    ),
    "rivals": (("opening",), 1, trainer(RELU2, training.TRAINING, lr=training.RIVAL_RATES[0])),
    "penalty": (
        ("penalties", -1, "runs", 0, "opening"),
        1,
        trainer(RELU2, training.TRAINING, l1=training.PENALTIES[-1]),
    ),
    "nanogpt": (("opening",), 0, trainer(training.NANOGPT_MODEL, training.NANOGPT_TRAINING)),
    "stability-gpt": (
        ("safe_run",),
        0,
        lambda seed: stability_gpt.one_rate("relu2 quiet", "adamw", 0.003, seed, steps=100),
    ),
    "stability-blocks": (
        ("safe_run",),
        0,
        lambda seed: stability_gpt.two_rates("relu2", "sgd", 0.05, seed),
    ),
}


@cache
def fresh_opening(name, seed):
    return opening(OPENINGS[name][2](seed))


def assert_within_spread(name, expected):
    """On another text the recorded run is like one more seed, so it must lie among fresh ones."""
    fresh = np.array([fresh_opening(name, OPENINGS[name][1] + n) for n in range(5)])
    reach = critical_t(4, 0.99) * fresh.std(0, ddof=1) * (1 + 1 / 5) ** 0.5
    assert np.all(np.abs(fresh.mean(0) - expected) <= reach), (fresh, expected)


@pytest.mark.parametrize("name", OPENINGS)
def test_the_first_steps_of_a_run_of_the_gpt_come_out_again(name):
    path, seed, _ = OPENINGS[name]
    if recorded(name)["corpus"]["sha256"] == standard_library().sha256:
        assert fresh_opening(name, seed) == pytest.approx(results(name, *path), rel=1e-3)
    else:
        assert_within_spread(name, results(name, *path))


@pytest.mark.parametrize("name", ["shipped", "widths"])
def test_a_run_in_bf16_opens_as_it_does_in_float32(name):
    """bf16 is very slow on a processor without its instructions.

    Rounding can change which neurons are revived, and with them the later batches.
    """
    if name == "shipped":
        model, config = training.SHIPPED_MODEL, training.SHIPPED_TRAINING
        run = results(name, "shipped")
    else:
        model = replace(widths.MODEL, hidden=widths.HIDDEN["relu2"][0])
        rate = results(name, "tuning", "relu2", "rate")
        config = replace(widths.TRAINING, lr=rate, seed=widths.SEEDS[0])
        run = results(name, "runs", "relu2", 0, 0)
    loss, _ = opening(Trainer(model, replace(config, bf16=False)))
    same_text = recorded(name)["corpus"]["sha256"] == standard_library().sha256
    assert loss == pytest.approx(run["opening"][0], rel=0.02 if same_text else 0.05)


def test_the_looser_comparison_can_pass_and_can_fail():
    expected = np.array(results("kinds", *OPENINGS["kinds"][0]))
    assert_within_spread("kinds", expected)
    with pytest.raises(AssertionError):
        assert_within_spread("kinds", expected * 1.25)


def test_the_trainer_passed_the_outside_check():
    assert results("nanogpt", "run", "loss") <= results("nanogpt", "published") + 0.05


def test_a_fit_comes_out_again():
    fit = gating.fit("products", "bilinear", gating.BUDGETS[0], gating.RATES[0], [0])
    expected = results("gating", "fits", "products", "bilinear", 0, "errors")[:1]
    assert fit["test"] == pytest.approx(expected, rel=0.01)


def test_a_breaking_rate_comes_out_again():
    expected = results("stability", "limits", "relu2", 0)
    assert stability.limit("relu2", 0) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "treatment", "column"),
    [("stability", "swiglu", 0), ("stability", "swiglu", 1), ("clipping", "relu2 clip 0.1", 1)],
)
def test_a_point_of_a_map_comes_out_again(name, treatment, column):
    setting = (stability.TREATMENTS | clipping.TREATMENTS)[treatment]
    loss = divergence.run(replace(setting, rate=stability.RATES[column])).final_loss
    expected = results(name, "maps", treatment, stability.SCALES.index(1), 0, column)
    assert round(loss, 4) == pytest.approx(expected, rel=1e-3)


# Times differ from one machine to the next, but what was timed does not.


def test_the_speed_records_are_of_one_machine_and_day():
    timed = [recorded(each.name) for each in EXPERIMENTS if each.timed]
    assert len(timed) > 1
    for key in "date", "hardware", "versions":
        assert [record[key] for record in timed] == [timed[0][key]] * len(timed)


def test_the_kernels_are_timed_on_the_same_work():
    def counts(entry):
        return [1 - entry["zeros"], entry["passed"], entry["sparse_bytes"]]

    case = suite.Case("screened", suite.T5_BASE, zeros=0.97)
    fresh = suite.Runner(pool_bytes=0).measure(case, 1).to_json()
    expected = results("bench-cpu", suite.kernel_cases().index(case))
    assert counts(fresh) == pytest.approx(counts(expected), rel=0.05)


def test_auto_is_timed_on_the_same_work():
    assert [(*case.shape, case.tokens) for case in suite.auto_cases()] == [
        (entry["dim"], entry["hidden"], entry["tokens"]) for entry in results("bench-auto")
    ]
    fresh = suite.Runner(pool_bytes=0).measure(suite.auto_cases()[4], 1)
    assert fresh.sparse_bytes == pytest.approx(results("bench-auto", 4, "sparse_bytes"), rel=0.05)


def test_a_training_step_is_timed_on_the_same_work():
    block, x = block_with_zeros(benchmarks.DIM, benchmarks.TOKENS, benchmarks.ZEROS[5])
    expected = results("bench-training", "steps", 5, "zeros")
    assert sparsity(block.activations(x)) == pytest.approx(expected, rel=1e-3)


def download(name):
    """The model's folder. Only a failure to download skips the test."""
    hub = pytest.importorskip("huggingface_hub")
    wanted = ["*.json", "*.txt", "*.model", "model.safetensors"]
    try:
        return hub.snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"])
    except Exception as error:
        pytest.skip(f"cannot download {name}: {type(error).__name__}")


@pytest.mark.pretrained
def test_the_zeros_of_t5_come_out_again():
    fresh = survey.count_zeros(*pretrained.load(download(translation.SMALL_T5)))
    expected = results("survey", "models", translation.SMALL_T5, "zeros")
    assert list(fresh.values()) == pytest.approx(list(expected.values()), rel=1e-3)


@pytest.mark.pretrained
def test_the_texts_that_judge_a_conversion_score_the_same_again():
    model, tokenizer = pretrained.load(download(conversion.GPT2))
    fresh = texts.score(model, texts.held_out(tokenizer)["articles"], [])
    expected = results("conversion", "whole", conversion.GPT2, "before", "articles")
    assert (fresh.tokens, fresh.loss) == (expected["tokens"], pytest.approx(expected["loss"], 1e-3))


@pytest.mark.pretrained
def test_what_fires_and_what_passes_the_screen_come_out_again():
    folder, prompts = download(translation.SMALL_T5), translation.PROMPTS[:1]
    found = translation.screen_statistics(folder, prompts)
    for key in "firing", "passed":
        assert found[key] == pytest.approx(results("translation", "small", key), rel=0.01)
    zeros = translation.mean_zeros(folder, prompts)
    assert zeros == pytest.approx(results("decoding", "small"), rel=0.01)
