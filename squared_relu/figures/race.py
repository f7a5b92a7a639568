"""Chapter 11's live figure: one decoder that skips the zeros, against one that does not."""

import functools
import itertools
from collections.abc import Iterator

from .. import pretrained
from ..bench.decoding import Lap, Race
from ..machine import Load
from ..records import recorded
from .kit.live import LiveFigure, Reply, building


@functools.lru_cache(maxsize=1)
def _race(name: str) -> Race:
    return Race(*pretrained.load(name))


def race_figure(model: str = "google-t5/t5-small") -> LiveFigure:
    """Replays the recorded races. In Jupyter it also races on the reader's model and prompt."""
    record = recorded("decoding")
    names = {"t5": "T5-base", "gpt2": "DistilGPT-2, ReLU²"}
    races = {name: record["results"][key]["race"] for key, name in names.items()}
    laps: Iterator[Lap] = iter(())

    def next_laps(model: str = "", prompt: str | None = None) -> Reply:
        """A prompt starts a new race. Without one, the last race goes on."""
        nonlocal laps
        if prompt is not None:
            laps = _race(model.strip()).laps(prompt)
        load = Load()
        some = [lap._asdict() for lap in itertools.islice(laps, 8)]
        return {"laps": some, "busy": load.busy()}

    live = not building()
    return LiveFigure(
        "race",
        title="Race dense against sparse",
        caption="Both sides are the book's decoder, with the same savings on the vocabulary and on "
        "storage, so the speedup is due to the zeros alone. Each dot is one token, timed once. "
        "DistilGPT-2 samples, with one seed for both sides, and its first token includes reading "
        "the prompt. T5 is greedy, and its encoder is left out.",
        alt="Two texts grow side by side, and the sparse decoder's finishes first. Below them, "
        "charts give each token's share of zeros and its speedup.",
        data={"races": races, "cpu": record["hardware"]["cpu"], "model": live and model},
        answer=next_laps if live else None,
    )
