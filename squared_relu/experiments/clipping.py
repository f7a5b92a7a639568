"""The treatments that map `stability` at the clipping thresholds other than its own, which is 1."""

from .divergence import Setting
from .runner import Job, Results
from .stability import loss_maps

THRESHOLDS = (0.03, 0.1, 0.3, 3, 10, 30)
TREATMENTS = {
    f"{kind} clip {clip}": Setting(kind, clip=clip)
    for kind in ("relu2", "swiglu")
    for clip in THRESHOLDS
}


def run(job: Job) -> Results:
    return loss_maps(job, TREATMENTS)
