"""Chapter 3's live figure: two kinds of block, compared over seeds."""

from ..records import recorded
from .kit.live import LiveFigure
from .kit.style import LABELS


def _label(name: str) -> str:
    """What to call a recorded block such as `relu2+conv`."""
    kind, _, conv = name.partition("+")
    return f"{LABELS[kind]} + convolution" if conv else LABELS[kind]


def seeds_figure() -> LiveFigure:
    record = recorded("kinds")
    blocks = record["results"]["blocks"]
    return LiveFigure(
        "seeds",
        title="Is the difference real?",
        caption="Each pair of dots in the first chart is two recorded runs that share a seed. "
        "Their difference is a dot in the second. While the band covers zero, the seeds that you "
        "have chosen cannot say which block is better.",
        alt="The final losses of two blocks for each seed, and their differences with a mean and "
        "a 95% interval. The interval tends to narrow as seeds are added.",
        data={
            "seeds": record["seeds"],
            "labels": {name: _label(name) for name in blocks},
            "losses": {name: [run["loss"] for run in blocks[name]["runs"]] for name in blocks},
        },
    )
