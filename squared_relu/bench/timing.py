"""Timing several contenders so that none spoils another's time."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

Contender = Callable[[int], object]  # takes the number of the call, by which it picks its inputs

WARM_UP_SECONDS = 0.005


@dataclass(frozen=True)
class Timing:
    """Seconds for one call: the median call of each round."""

    rounds: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def low(self) -> float:
        return min(self.rounds)

    @property
    def high(self) -> float:
        return max(self.rounds)

    def per(self, count: int) -> "Timing":
        """For one of the `count` things that each call did."""
        return Timing(tuple(seconds / count for seconds in self.rounds))

    def to_json(self) -> list[float]:
        return [float(f"{seconds:.4g}") for seconds in self.rounds]


def speedups(ours: Sequence[float], theirs: Sequence[float]) -> Timing:
    """How many times as fast ours was, round by round, from the seconds of each."""
    return Timing(tuple(peer / own for own, peer in zip(ours, theirs, strict=True)))


Timer = Callable[..., dict[str, Timing]]  # `race`, or another that takes `rounds` and `device`


@torch.no_grad()
def race(
    contenders: Mapping[str, Contender],
    *,
    rounds: int = 5,
    seconds: float = 0.03,
    device: str | torch.device = "cpu",
    warm_up: bool = True,
) -> dict[str, Timing]:
    """Give each contender a turn of about `seconds` in each round.

    Rounds spread any drift in the machine's speed over all contenders. Every call gets a new
    number, so a contender that picks its weights by it never finds them left in cache. On a GPU
    each call is waited for, so the times include the launch, as an eager loop's do.
    """
    numbers = itertools.count()
    on_gpu = torch.device(device).type == "cuda"

    def turn(contender: Contender, length: float) -> float:
        times: list[float] = []
        deadline = time.perf_counter() + length
        while not times or time.perf_counter() < deadline:
            number, start = next(numbers), time.perf_counter()
            contender(number)
            if on_gpu:
                torch.cuda.synchronize(device)
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    medians: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            _wait_for_idle_threads()
            if warm_up:  # compiles, and wakes this contender's threads
                turn(contender, WARM_UP_SECONDS)
            medians[name].append(turn(contender, seconds))
    return {name: Timing(tuple(times)) for name, times in medians.items()}


def _wait_for_idle_threads() -> None:
    """A thread pool spins for a while after its work, and would slow the next library's pool."""
    nap = 0.02  # Windows counts processor time in ticks of 0.016 s
    for _ in range(15):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 2:
            return
