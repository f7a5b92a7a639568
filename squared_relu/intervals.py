"""How sure a comparison over seeds can be: Student's t interval, for a difference or a ratio."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.3f} ({self.low:+.3f} to {self.high:+.3f})".replace("-", "−")


def paired(a: Sequence[float], b: Sequence[float], confidence: float = 0.95) -> Interval:
    """An interval for the mean of `a - b`, where `a[i]` and `b[i]` share a seed."""
    differences = [first - second for first, second in zip(a, b, strict=True)]
    count = len(differences)
    if count < 2:
        raise ValueError("an interval needs at least two seeds")
    mean = statistics.fmean(differences)
    reach = critical_t(count - 1, confidence) * statistics.stdev(differences) / math.sqrt(count)
    return Interval(mean, mean - reach, mean + reach)


def critical_t(freedom: int, confidence: float = 0.95) -> float:
    """The t such that Student's distribution has `confidence` of its mass between -t and t."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence is a share between 0 and 1, such as 0.95, not {confidence}")
    from scipy import stats

    return float(stats.t.ppf((1 + confidence) / 2, freedom))


class Ratio(Interval):
    """For quantities that are compared by their ratio, such as errors and learning rates."""

    def __str__(self) -> str:
        if 0.8 < self.mean < 1.25:  # an extra digit shows on which side of 1 each end falls
            return f"{self.mean:.2f} ({self.low:.2f} to {self.high:.2f})"
        return f"{_two_digits(self.mean)} ({_two_digits(self.low)} to {_two_digits(self.high)})"


def ratio(a: Sequence[float], b: Sequence[float] | None = None) -> Ratio:
    """The geometric mean of `a / b`, seed by seed, or of `a` alone, with its 95% interval."""
    below = [1.0] * len(a) if b is None else b
    logs = paired([math.log(value) for value in a], [math.log(value) for value in below])
    return Ratio(math.exp(logs.mean), math.exp(logs.low), math.exp(logs.high))


def _two_digits(value: float) -> str:
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.{max(0, 1 - math.floor(math.log10(rounded)))}f}"
