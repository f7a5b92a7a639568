"""Timing the decoder: its savings, one at a time."""

from dataclasses import replace

from ..decoder import Savings

DENSE = Savings(zeros=False, screen=False)
# Each makes one more saving than the last. The zeros come late, so they get no other's credit.
STEPS = {
    "lean loop": replace(DENSE, narrow=False, vocabulary=False),
    "screened vocabulary": replace(DENSE, narrow=False),
    "16-bit storage": DENSE,
    "down rows skipped": Savings(screen=False),
    "screened blocks": Savings(),
}
