"""Holds what chapters 9 to 11 and the pages say to the records of training and decoding."""

import math
from statistics import fmean

from squared_relu.bench import Comparison, training
from squared_relu.bench.decoding import STEPS, agreement, ms_per_token, speedup
from squared_relu.records import recorded
from tests.experiments.test_training_prose import assert_says
from tests.test_docs import page, row, spread

TRAINING, CONVERSION = (recorded(name)["results"] for name in ("bench-training", "conversion"))
DECODING = recorded("decoding")["results"]
T5, GPT2 = (DECODING[name]["engines"] for name in ("t5", "gpt2"))
EXACT, DENSE = "screened blocks", "16-bit storage"
STEP = {round(step["zeros"], 2): training.timings_of(step) for step in TRAINING["steps"]}


def gain(engines, name, over, digits=1):
    return f"{speedup(engines[name], engines[over]).overall:.{digits}f}×"


def step_phrases():
    ours = training.speedup(STEP[0.95]).median
    return f"At 95% zeros a step is {ours:.1f}× as fast", f"a step by {ours:.1f}× at 95% zeros"


def decoding_phrases():
    return (
        f"The lean loop gives {gain(T5, 'lean loop', 'transformers')}",
        f"storage gives {gain(T5, DENSE, 'screened vocabulary')}",
        f"together give {gain(T5, EXACT, DENSE, 2)}",
        f"is {gain(T5, EXACT, 'CTranslate2 float32')} as fast as CTranslate2",
        f"alone leads by {gain(T5, 'lean loop', 'CTranslate2 float32')}",
        f"gains {gain(GPT2, EXACT, 'GELU, decoder', 2)} over its GELU original",
        f"it is {gain(T5, 'int8', 'CTranslate2 int8')} as fast",
        f"runs at {gain(GPT2, EXACT, 'transformers')} the speed",
        f"own share is {gain(GPT2, EXACT, DENSE, 2)}",
        f"T5-base {gain(T5, EXACT, 'transformers')} as fast as transformers",
    )


def tables():
    """The rows that book/benchmarks.md must hold."""

    def engine(name, engines):
        found, first = engines[name], engines["transformers"]
        same = "" if name.startswith("GELU") else agreement(found, first)
        return row(name, f"{ms_per_token(found):.1f}", str(speedup(found, first)), same)

    def kernel(key, name):
        found = Comparison.from_json(DECODING["kernels"][key])
        ratios = spread(found.ratios(found.baseline).rounds)
        return row(name, ratios, f"`{found.baseline}`", f"{found.limit:.2f}×")

    def step(zeros):
        overs = training.PEERS, ("PyTorch",), (training.NO_SKIPPING,)
        return row(
            f"{zeros:.0%}", *(spread(training.speedup(STEP[zeros], o).rounds) for o in overs)
        )

    kernels = {
        "large": "The down matrix, 4096 × 16384, 90% zeros",
        "busy": "The same, while another program takes a core",
        "small": "The down matrix, 768 × 3072, 90% zeros",
        "blocks": "T5-base's blocks, screened",
    }
    return {
        "t5": [engine(name, T5) for name in T5],
        "gpt2": [engine(name, GPT2) for name in GPT2],
        "kernels": [kernel(*item) for item in kernels.items()],
        "steps": [step(zeros) for zeros in (0.5, 0.8, 0.95)],
    }


def headlines():
    return [
        row(name, gain(engines, EXACT, peer), gain(engines, EXACT, DENSE))
        for name, engines, peer in [
            ("T5-base (plain ReLU), over CTranslate2 in float32", T5, "CTranslate2 float32"),
            ("DistilGPT-2 as ReLU², over transformers", GPT2, "transformers"),
        ]
    ]


def test_the_pages_match_the_records():
    for rows in tables().values():
        assert "\n".join(rows) + "\n\n" in page("book/benchmarks.md")
    assert "\n".join(headlines()) in page("README.md")


def test_the_training_step_in_chapter_10():
    due = {z: training.speedup(t, (training.NO_SKIPPING,)).median for z, t in STEP.items()}
    assert 0.9 < due[0.5] < 1.1 and 0.9 < due[0.7] < 1.1 < due[0.8]
    assert training.speedup(STEP[0.5], ("PyTorch",)).median > 1 > training.speedup(STEP[0.5]).median
    assert all(prompt["speedup"] < 2 for prompt in TRAINING["prompts"])
    assert_says(10, *step_phrases())


def test_the_conversions_in_chapter_10():
    gpt2, smol = CONVERSION["whole"].values()
    before = gpt2["before"]["scores"]

    def added(run, *kinds):
        return fmean(run["after"]["scores"][k]["loss"] - before[k]["loss"] for k in kinds)

    relu2, relu = (
        [added(run, "prose", "dialogue") for run in runs] for runs in CONVERSION["trade"].values()
    )
    assert all(a < b for a, b in zip(relu, relu2, strict=True)) and relu[1] < relu[0]
    assert round(added(gpt2, "code") / added(gpt2, "prose")) == 2
    assert smol["after"]["scores"]["prose"]["loss"] > smol["before"]["scores"]["prose"]["loss"] + 1
    zeros = fmean(gpt2["after"]["scores"]["prose"]["zeros"])
    assert_says(
        10,
        f"In {gpt2['minutes']:.0f} minutes on two cores, DistilGPT-2 got {zeros:.0%} zeros",
        f"rose by {added(gpt2, 'prose'):.2f} on the prose",
        f"about {1 - math.exp(-added(gpt2, 'prose')):.0%} less probable",
        f"adds {relu[1]:.2f} to the loss, where ReLU² adds {relu2[1]:.2f} with the same budget",
        f"and {added(gpt2, 'prose', 'dialogue'):.2f} with the default one",
    )


def test_the_decoder_in_chapter_11():
    for engines in T5, GPT2:
        for step in STEPS:
            assert engines[step]["agree"] == engines["transformers"]["tokens"]
    assert sum(T5["int8"]["agree"]) > sum(T5["CTranslate2 int8"]["agree"])
    zeros = [speedup(each[EXACT], each[DENSE]).overall for each in (T5, GPT2)]
    assert [round(1 / (share - 1)) for share in zeros] == [6, 3]
    assert 0.95 < speedup(T5[EXACT], T5["down rows skipped"]).overall < 1.05
    counts = DECODING["gpt2"]["counts"]
    assert_says(11, *decoding_phrases(), f"about {round(counts['logits'], -2):.0f} logits")
    assert_says(11, "a sixth to a third faster", "adds nothing that this run can measure")
