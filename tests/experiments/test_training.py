import math

import pytest

from squared_relu.experiments import training
from squared_relu.records import recorded


@pytest.mark.parametrize("best", [0.0007, 0.008, 0.011, 0.3])
def test_tuning_walks_to_the_bottom_of_a_bowl(best):
    rate, tried = training.tune(lambda rate: math.log(rate / best) ** 2, 0.008)
    assert rate == pytest.approx(best)
    assert min(tried) < best < max(tried)


def test_tuning_backs_away_from_divergence():
    rate, _ = training.tune(lambda rate: -rate if rate < 0.003 else math.nan, 0.008)
    assert rate == 0.002


def test_the_recorded_comparison_is_fair():
    record = recorded("kinds")
    blocks = record["results"]["blocks"]
    assert list(blocks) == list(training.MODELS)
    assert len(record["seeds"]) >= 5
    assert record["results"]["training"]["seed"] not in record["seeds"]
    for name, block in blocks.items():
        losses = block["tuning"]["loss"]
        assert 0 < losses.index(min(losses)) < len(losses) - 1
        assert [run["diverged"] for run in block["runs"]] == [False] * len(record["seeds"])
        assert "conv" in name or block["parameters"] == blocks["relu2"]["parameters"]
