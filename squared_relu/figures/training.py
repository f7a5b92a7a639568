"""Chapter 10's live figure: what the zeros are worth in a training step."""

from ..bench import Timing, training
from ..machine import Load
from ..records import recorded
from .kit.live import LiveFigure, Reply, building


def _point(zeros: float, timings: dict[str, Timing]) -> Reply:
    found = training.speedup(timings)
    return {"zeros": zeros, "speedup": found.median, "low": found.low, "high": found.high}


def training_figure() -> LiveFigure:
    """The model of a step's six products, the record, and in Jupyter the reader's own timings."""
    record = recorded("bench-training")
    results = record["results"]
    live = not building()

    def measure(zeros: float) -> Reply:
        load = Load()
        timings = training.time_step(results["dim"], results["tokens"], zeros)
        return _point(zeros, timings) | {"busy": load.busy()}

    points = [_point(step["zeros"], training.timings_of(step)) for step in results["steps"]]
    return LiveFigure(
        "training",
        title="Where skipping starts to pay in training",
        caption="The bars and curves are modelled from the multiplications. The first product is "
        "always dense, so no step can gain 6×. The dots are measured against the fastest dense "
        f"step, on {record['hardware']['cpu']}, with d = {results['dim']} and {results['tokens']:,}"
        " tokens, and each has the range of its rounds.",
        alt="Six bars give the cost of a step's six products, and five of them shrink as the zeros "
        "grow. Beside them, the measured speedup stays near 1× until about 80% zeros, and then "
        "climbs, below the limit that the arithmetic sets.",
        data={"points": points, "live": live},
        answer=measure if live else None,
    )
