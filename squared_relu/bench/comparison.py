"""The result of timing our kernel beside its peers on one problem."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

from .timing import Timing, speedups


@dataclass(frozen=True)
class Comparison:
    part: str  # "down", "block", "screened", "gated block" or "gated screened"
    dim: int
    hidden: int
    tokens: int
    dtype: str
    zeros: float  # as found in the activations, not as asked for
    passed: float | None  # the share of neurons that the screen let through
    dense_bytes: float
    sparse_bytes: float  # modelled, from the rows that any token of a batch needs
    device: str  # its name
    kernel: str  # our key in `timings`
    dense: tuple[str, ...]  # the keys of the dense peers
    timings: dict[str, Timing]

    @property
    def baseline(self) -> str:
        """The fastest dense peer."""
        return min(self.dense, key=lambda name: self.timings[name].median)

    @property
    def rival(self) -> str:
        """The fastest peer of any kind."""
        peers = (name for name in self.timings if name != self.kernel)
        return min(peers, key=lambda name: self.timings[name].median)

    def ratios(self, peer: str) -> Timing:
        """How many times faster than `peer` our kernel was, round by round."""
        return speedups(self.timings[self.kernel].rounds, self.timings[peer].rounds)

    @property
    def speedup(self) -> float:
        return self.ratios(self.baseline).median

    @property
    def limit(self) -> float:
        """The speedup that the bytes allow."""
        return self.dense_bytes / self.sparse_bytes if self.sparse_bytes else math.inf

    @property
    def gbps(self) -> float:
        """Gigabytes of weights that our kernel read in a second."""
        return self.sparse_bytes / self.timings[self.kernel].median / 1e9

    @property
    def label(self) -> str:
        return f"measured: {self.kernel} on {self.device}, against {self.baseline}"

    def to_json(self) -> dict[str, Any]:
        """The fields, with seconds for each round, and the derived figures for other readers."""
        entry = dict(vars(self))
        entry["timings"] = {name: timing.to_json() for name, timing in self.timings.items()}
        entry.update(baseline=self.baseline, speedup=self.speedup, limit=self.limit, gbps=self.gbps)
        return entry

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Self:
        stored = {field.name: entry[field.name] for field in fields(cls)}
        stored["dense"] = tuple(entry["dense"])
        stored["timings"] = {name: Timing(tuple(r)) for name, r in entry["timings"].items()}
        return cls(**stored)
