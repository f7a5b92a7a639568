import pytest
import torch

from squared_relu.cli import main
from squared_relu.kernels import cpu, toolchain


@pytest.fixture(autouse=True)
def no_interpreter(monkeypatch):
    monkeypatch.setattr(toolchain, "check_interpreter", lambda: None)  # it has its own test


def test_doctor_runs_the_back_ends_and_notices_a_broken_one(monkeypatch, capsys):
    assert main(["doctor"]) == 0
    assert "numba ok" in " ".join(capsys.readouterr().out.split())
    monkeypatch.setattr(cpu, "down", lambda h, rows: h @ rows + 1)
    assert main(["doctor"]) == 1
    out = " ".join(capsys.readouterr().out.split())
    assert "numba FAILED" in out
    assert "fix: pip install --upgrade numba" in out
    assert "triton, simulated ok" in out


def test_a_gpu_that_torch_cannot_start_is_named(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["doctor"]) == main(["bench", "--device", "cuda"]) == 1
    out, err = capsys.readouterr()
    assert "update its driver" in out
    assert "sees 0 CUDA devices" in err


@pytest.mark.parametrize(
    ("fault", "status", "state"),
    [
        ("MPS backend out of memory (MPS allocated: 0 bytes). Tried to allocate", 0, "absent"),
        ("an operator is not implemented for MPS", 1, "FAILED"),
    ],
)
def test_a_mac_that_lists_mps_but_cannot_allocate_passes(fault, status, state, monkeypatch, capsys):
    def move(module, device, *dtype):
        if device == "mps":
            raise RuntimeError(fault)
        return real(module, device, *dtype)

    real = torch.nn.Module.to
    monkeypatch.setattr(torch.nn.Module, "to", move)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert main(["doctor"]) == status
    assert f"auto, on mps {state}" in " ".join(capsys.readouterr().out.split())
