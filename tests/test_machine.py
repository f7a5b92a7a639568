"""A timing knows when other programs were using the cores."""

import types

import pytest
import torch

from squared_relu import machine


@pytest.mark.parametrize(
    ("ours", "idle", "free"), [(2, 0, 2), (0.1, 1.8, 2), (1.3, 0, 1), (0.2, 0, 1)]
)
def test_free_cores_are_those_that_we_used_or_nobody_did(ours, idle, free, monkeypatch):
    now = 0
    clocks = types.SimpleNamespace(monotonic=lambda: now, process_time=lambda: ours * now)
    monkeypatch.setattr(machine, "time", clocks)
    monkeypatch.setattr(machine.psutil, "cpu_times", lambda: types.SimpleNamespace(idle=idle * now))
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    load, now = machine.Load(), 10
    assert (load.free_cores(), load.busy()) == (free, free < 2)
