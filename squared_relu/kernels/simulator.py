"""Students' copies of version 1 of lab 3 import `trace` from here. It is the simulator's."""

from ..simulator import trace

__all__ = ["trace"]
