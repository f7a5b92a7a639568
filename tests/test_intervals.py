import math

import numpy as np
import pytest

from squared_relu.intervals import Ratio, critical_t, paired, ratio


@pytest.mark.parametrize(
    ("freedom", "confidence", "published"),
    [(1, 0.95, 12.706), (2, 0.95, 4.303), (7, 0.95, 2.365), (7, 0.99, 3.499), (100, 0.95, 1.984)],
)
def test_critical_values_match_the_tables(freedom, confidence, published):
    assert critical_t(freedom, confidence) == pytest.approx(published, abs=1e-3)


def test_the_interval_covers_the_truth_95_times_in_100():
    random = np.random.default_rng(0)
    shared = 10 * random.normal(size=(1000, 5))
    trials = zip(shared + 1 + random.normal(size=shared.shape), shared, strict=True)
    intervals = [paired(a.tolist(), b.tolist()) for a, b in trials]
    assert np.mean([i.low < 1 < i.high for i in intervals]) == pytest.approx(0.95, abs=0.02)


def test_one_seed_is_refused():
    with pytest.raises(ValueError, match="two seeds"):
        paired([1.0], [2.0])


def test_a_ratio_is_a_t_interval_on_logarithms():
    found = ratio([2, 40, 800], [1, 10, 100])  # log₂ of the ratios: 1, 2 and 3
    reach = 4.303 / math.sqrt(3)  # Student's t for two degrees of freedom, from tables
    expected = [4, 2 ** (2 - reach), 2 ** (2 + reach)]
    assert [found.mean, found.low, found.high] == pytest.approx(expected, rel=1e-3)
    assert ratio([2, 4, 8]).high == pytest.approx(found.high)


def test_a_ratio_prints_two_digits_and_no_exponent():
    assert str(Ratio(4.4123, 0.99, 1234.0)) == "4.4 (0.99 to 1,200)"
    assert str(Ratio(1.04, 1.01, 1.07)) == "1.04 (1.01 to 1.07)"
    assert str(Ratio(2.0, 0.0000123, 12345678.0)) == "2.0 (0.000012 to 12,000,000)"


@pytest.mark.parametrize("confidence", [0, 1, 95, math.nan])
def test_a_confidence_is_a_share(confidence):
    with pytest.raises(ValueError, match="between 0 and 1"):
        paired([1, 2], [0, 0], confidence)
