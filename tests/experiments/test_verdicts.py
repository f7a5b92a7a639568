"""The records support each chapter's verdicts, in direction and in rough size."""

from statistics import fmean, median

import pytest

from squared_relu.intervals import paired, ratio
from squared_relu.records import recorded


def results(name):
    return recorded(name)["results"]


def losses(runs):
    return [run["loss"] for run in runs]


def zeros(runs):
    return [fmean(run["zeros"]) for run in runs]


def speedup(ours, theirs):
    return median(peer / own for own, peer in zip(ours, theirs, strict=True))


def test_chapter_2_a_gates_freedom_pays_only_on_products():
    fits = results("gating")["fits"]

    def over_swiglu(target):
        sizes = zip(fits[target]["relu2"], fits[target]["swiglu"], strict=True)
        return [ratio(relu2["errors"], swiglu["errors"]) for relu2, swiglu in sizes]

    *narrow, widest = over_swiglu("products")
    assert all(1.5 < error.mean < 4.5 for error in narrow)
    assert widest.low < 1 < widest.high
    assert all(abs(error.mean - 1) < 0.12 for error in over_swiglu("waves"))
    for target, best in {"products": "bilinear", "squares": "relu2", "waves": "gelu"}.items():
        for size in range(4):
            errors = {kind: ratio(fit[size]["errors"]).mean for kind, fit in fits[target].items()}
            assert min(errors, key=errors.get) == best


def test_chapter_3_relu2_trains_between_relu_and_swiglu():
    blocks = results("kinds")["blocks"]

    def gap(a, b):
        return paired(losses(blocks[a]["runs"]), losses(blocks[b]["runs"]))

    behind = gap("relu2", "swiglu")
    assert 0 < behind.low < behind.high < 0.03
    assert gap("relu2", "relu").high < 0
    assert gap("relu+conv", "relu").high < 0
    assert gap("relu2+conv", "relu+conv").high < 0
    _, tuned, doubled = blocks["relu2"]["tuning"]["loss"]
    assert behind.mean < doubled - tuned


def test_chapter_3_the_gap_holds_at_three_rates_and_at_equal_time():
    rivals = results("rivals")
    relu2, swiglu = rivals["losses"]["relu2"], rivals["losses"]["swiglu"]
    assert all(paired(*pair).low > 0 for pair in zip(relu2, swiglu, strict=True))
    assert paired(rivals["equal_time"]["relu2"]["losses"], swiglu[1]).low > 0
    mistuned = paired(relu2[1], swiglu[0])
    assert mistuned.low < 0 < mistuned.high


def test_chapter_4_relu2_breaks_sooner_because_it_is_larger():
    limits = results("stability")["limits"]
    assert 3.5 < ratio(limits["swiglu"], limits["relu2"]).mean < 5.5
    assert ratio(limits["relu2 quiet"], limits["swiglu"]).low > 1
    loud = [ratio(limits[name]).high for name in ("relu2", "swiglu loud", "relu loud")]
    quiet = [ratio(limits[name]).low for name in ("relu2 quiet", "swiglu", "relu quiet")]
    assert max(loud) < min(quiet)
    for threshold in (0.1, 0.3, 1):
        assert ratio(limits[f"relu2 clip {threshold}"], limits["relu2"]).low > 1


@pytest.mark.parametrize("record", ["stability-gpt", "stability-blocks"])
def test_chapter_4_swiglu_has_no_advantage_in_the_transformer(record):
    for limits in results(record)["limits"].values():
        assert ratio(limits["swiglu"], limits["relu2"]).low < 1


def test_chapter_5_only_relu_gives_exact_zeros_and_forcing_them_does_harm():
    models = {model["label"]: model for model in results("survey")["models"].values()}
    assert fmean(models["T5-base"]["zeros"].values()) > 0.95
    for label in ("GPT-2", "SmolLM2-135M"):
        assert fmean(models[label]["zeros"].values()) < 0.001
        cuts = models[label]["cuts"]
        assert all(cut["loss"] > cuts[0]["loss"] + 0.5 for cut in cuts if cut["zeros"] > 0.85)
        assert cuts[-1]["zeros"] > 0.85


def test_chapter_5_relu2_has_fewer_zeros_and_a_penalty_buys_more():
    blocks = results("kinds")["blocks"]
    relu, relu2 = zeros(blocks["relu"]["runs"]), zeros(blocks["relu2"]["runs"])
    assert 0.75 < fmean(relu) < 0.85
    assert paired(relu, relu2).low > 0.05
    runs = {each["l1"]: each["runs"] for each in results("penalty")["penalties"]}
    assert 0.88 < fmean(zeros(runs[0.3])) < 0.92
    price = paired(losses(runs[0.3]), losses(runs[0]))
    assert price.low < 0 < price.high
    assert paired(losses(runs[3]), losses(runs[0])).low > 0


def test_chapters_8_and_9_the_screen_passes_the_ceiling_and_the_model_gains_less():
    t5 = results("translation")
    assert t5["screen"]["dropped"] == 0
    assert t5["screen"]["passed"]["8"] < 0.1
    assert t5["blocks"]["limit"] < 2 and t5["screened_blocks"]["speedup"] > 4
    seconds = t5["generate"]["seconds_per_token"]
    assert t5["generate"]["same"]["screened"] == len(seconds["screened"])
    assert 1.1 < speedup(seconds["screened"], seconds["dense"]) < 2
    assert speedup(seconds["screened"], seconds["CTranslate2 float32"]) < 1
    wide = {
        case["part"]: case["limit"]
        for case in results("bench-cpu")
        if case["dim"] == 4096 and case["dtype"] == "bfloat16"
    }
    assert wide["block"] < 2 < wide["screened"] < 2.5


def test_chapter_10_skipping_pays_in_training_from_about_80_percent():
    steps = {round(s["zeros"], 2): s["timings"] for s in results("bench-training")["steps"]}

    def gain(share, peer="fused, skipping nothing"):
        return speedup(steps[share]["fused"], steps[share][peer])

    assert 0.9 < gain(0.5) < 1.1
    assert 0.9 < gain(0.7) < 1.1 < gain(0.8)
    assert 2 < min(gain(0.95, "PyTorch"), gain(0.95, "NumPy")) < 4.8


def test_chapter_10_converting_costs_most_on_prose_and_less_with_relu():
    conversion = results("conversion")
    [whole] = conversion["whole"].values()

    def added(run, text="all"):
        return run["after"][text]["loss"] - whole["before"][text]["loss"]

    assert whole["after"]["all"]["tokens"] > 20_000
    assert added(whole, "code") < added(whole) < added(whole, "articles")
    assert added(whole) < added(conversion["quick"]["relu2"])
    assert added(conversion["quick"]["relu"]) < added(conversion["quick"]["relu2"])


def test_chapter_11_the_zeros_give_tens_of_per_cent_and_the_same_tokens():
    for model in ("t5", "gpt2"):
        run = results("decoding")[model]
        seconds = run["seconds_per_token"]
        assert run["same"]["screened blocks"] == len(seconds["screened blocks"])
        assert 1.1 < speedup(seconds["screened blocks"], seconds["16-bit storage"]) < 1.6


def test_chapter_11_a_wide_model_gains_most_and_transformers_reads_its_prompt_sooner():
    wide = results("wide")
    assert wide["tokens"]["exact"] == wide["float32_tokens"]
    seconds = wide["decoding"]
    assert round(speedup(seconds["exact"], seconds["exact, no skipping"]), 1) == 1.9
    assert 0.9 < speedup(seconds["exact, no skipping"], seconds["llama.cpp BF16"]) < 1.1
    assert speedup(wide["prompt"]["exact"], wide["prompt"]["transformers"]) < 1


def test_chapter_11_a_smaller_swiglu_is_the_better_buy_and_the_earlier_verdicts_hold():
    sweep = results("widths")
    relu2, swiglu = sweep["runs"]["relu2"], sweep["runs"]["swiglu"]
    for ours, theirs in zip(relu2, swiglu, strict=True):
        assert all(a > b for a, b in zip(losses(ours), losses(theirs), strict=True))
        assert 0.035 < paired(losses(ours), losses(theirs)).mean < 0.05
    assert fmean(losses(swiglu[0])) < fmean(losses(relu2[-1]))
    seconds = {name: median(rounds) for name, rounds in sweep["seconds"].items()}
    assert 0.5 < seconds["swiglu 384 dense"] / seconds["relu2 2304 skipping"] < 0.7
    for m in sweep["hidden"]["relu2"]:
        assert 1 < seconds[f"relu2 {m} dense"] / seconds[f"relu2 {m} skipping"] < 1.2
    assert paired(zeros(sweep["relu"]), zeros(relu2[1])).low > 0.03
    assert fmean(losses(relu2[1])) < fmean(losses(sweep["relu"]))
