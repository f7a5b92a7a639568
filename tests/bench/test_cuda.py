"""The GPU benchmark. A CPU runs all of it but the CUDA calls, with the Numba kernel standing in."""

import contextlib
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from squared_relu import cli, machine, records
from squared_relu.bench import cuda, timing
from squared_relu.files import InputError
from squared_relu.kernels import gpu
from tests.figures.cells import run_cells, sources


@pytest.fixture
def mock_graphs(monkeypatch):
    """Graphs that record nothing, and a race in which the first contender takes 1 s, others 2."""

    def race(contenders, **options):
        for contender in contenders.values():
            contender(0)
        return {name: timing.Timing((1 + (i > 0),)) for i, name in enumerate(contenders)}

    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=lambda: None))
    monkeypatch.setattr(torch.cuda, "graph", contextlib.nullcontext)
    monkeypatch.setattr(cuda, "race", race)


def test_the_whole_run_reaches_a_record_a_report_and_a_plot(mock_graphs, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda, "SIZES", (8, 16))
    monkeypatch.setattr(cuda, "T5_BASE", (8, 24))
    results = cuda.run((16, 64), device="cpu", pool_bytes=1)
    records.write_record(tmp_path / "r.json", records.make_record("bench-cuda", "", results))
    record = records.read_record(tmp_path / "r.json")

    graph = record["results"]["graph"]
    assert {case["part"] for case in graph["cases"]} == {
        "down",
        "block",
        "screened",
        "gated block",
        "gated screened",
    }
    assert len(graph["cases"]) == len(cuda.cases((16, 64))) == 24
    assert graph["cases"][0]["timings"]["Numba"] == [pytest.approx(1 / 64, rel=1e-3)]
    assert 2 * graph["break_even_bytes"] == graph["block_break_even_bytes"] == 2 * 8 * 32 * 2
    report = cuda.report(record["results"])
    assert "In CUDA graphs: Numba on" in report  # so a CPU's run cannot pass for a GPU's
    assert report.endswith("wins from 0.000512 MB.")
    line = run_cells(sources(7, '"by_size"'), on_gpu=record)["ax"].lines[1]
    assert line.get_xydata().tolist() == [[0.000512, 2], [0.002048, 2]]


def test_a_record_keeps_other_cards_and_replaces_the_same_one(monkeypatch, tmp_path):
    path = tmp_path / "cards.json"
    monkeypatch.setattr(machine, "pick_device", lambda device: device)
    monkeypatch.setattr(cuda, "report", str)
    for run, card in enumerate(["A100", "H100", "T4", "A100"]):
        monkeypatch.setattr(cuda, "run", lambda shape, run=run: {"run": run})
        monkeypatch.setattr(records, "hardware", lambda device, card=card: {"gpu": card})
        assert cli.main(["bench", "--device", "cuda", "--json", str(path)]) == 0
    kept = [
        (c["hardware"]["gpu"], c["results"]["run"]) for c in cuda.cards(records.read_record(path))
    ]
    assert kept == [("A100", 3), ("T4", 2), ("H100", 1)]


def test_another_record_is_not_written_over(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(machine, "pick_device", lambda device: device)
    records.write_record(path := tmp_path / "cpu.json", records.make_record("bench-cpu", "", [1]))
    assert cli.main(["bench", "--device", "cuda", "--json", str(path)]) == 1
    assert "cpu.json" in capsys.readouterr().err
    assert records.read_record(path)["results"] == [1]


@pytest.mark.parametrize("results", [[], {}, None, {"eager": {"by_size": []}}])
def test_another_record_is_not_plotted(results):
    with pytest.raises(InputError, match="bench --device cuda"):
        cuda.cards({"results": results})


@pytest.mark.parametrize(
    ("speedups", "size"),
    [([0.5, 0.9, 2], 3), ([2, 0.9, 2], 3), ([2, 2, 2], 1), ([2, 2, 1], None)],
)
def test_break_even_is_where_the_kernel_stops_losing(speedups, size):
    by_size = [SimpleNamespace(dense_bytes=i + 1, speedup=s) for i, s in enumerate(speedups)]
    assert cuda.break_even(by_size) == size


def test_a_wrong_kernel_is_not_timed(monkeypatch):
    right = gpu.block
    monkeypatch.setattr(gpu, "block", lambda *args, **named: 2 * right(*args, **named))
    with pytest.raises(ArithmeticError, match="first call"):
        cuda.run(device="cpu")


def test_a_graph_that_gives_another_result_is_not_timed(mock_graphs):
    total = torch.zeros(3)
    with pytest.raises(ArithmeticError, match="uncleared in a CUDA graph"):
        cuda.race_graphs({"uncleared": lambda number: total.add_(1).clone()}, 2, 1, total.device)


def test_the_wide_model_is_checked_and_timed_in_both_loops(monkeypatch):
    pytest.importorskip("transformers")
    from squared_relu.bench import wide

    monkeypatch.setattr(torch, "compile", lambda model, **options: model)
    monkeypatch.setattr(wide, "race", partial(timing.race, rounds=1, seconds=0, warm_up=False))
    for name, size in {"LAYERS": 1, "VOCABULARY": 64, "STEPS": 4}.items():
        monkeypatch.setattr(wide, name, size)
    results = wide.run("cpu", (128, 512))
    assert results["zeros"] == pytest.approx(0.9, abs=0.02)
    assert [row["model"] for row in cuda.model_rows(results)] == ["dense", "sparse", "screened"] * 2


@pytest.mark.gpu
def test_on_a_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "SIZES", (768, 1024))
    results = cuda.run((1024, 4096), pool_bytes=2**26)
    for mode in cuda.MODES:
        assert {case["kernel"] for case in results[mode]["cases"]} == {"Triton", "auto"}
        assert all(case["speedup"] > 0 for case in results[mode]["cases"])
