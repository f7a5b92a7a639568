"""The benchmark's logic, on problems too small for their times to mean anything."""

import itertools
import json
import time
import weakref

import pytest
import torch
from torch import nn

from squared_relu import records
from squared_relu.bench import (
    BlockBench,
    Comparison,
    DownBench,
    GatedBench,
    Timing,
    benches,
    peers,
    race,
    random_activations,
    suite,
    traffic,
)
from squared_relu.bench.workloads import rotating
from squared_relu.cli import main
from squared_relu.files import InputError
from squared_relu.kernels import cpu, reference


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    """A clock that jumps ahead, so that a turn is one call, and no waiting for idle threads."""
    monkeypatch.setattr(time, "perf_counter", itertools.count(0.0).__next__)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(benches, "MOST_COPIES", 3)


def test_a_race_reports_each_round_and_never_repeats_a_number(monkeypatch):
    now, numbers = [0.0], []

    def taking(seconds):
        def contender(number):
            numbers.append(number)
            now[0] += seconds if len(numbers) > 1 else 9  # the first call compiles

        return contender

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    timings = race({"a": taking(0.001), "b": taking(0.1)}, rounds=3)
    assert timings["a"].rounds == pytest.approx([0.001] * 3)
    assert timings["b"].rounds == pytest.approx([0.1] * 3)
    assert numbers == list(range(len(numbers)))


def test_rotation_pairs_every_matrix_with_every_input():
    call = rotating(lambda x, w: (x, w), [("abcd", w) for w in range(4)])
    calls = [call(number) for number in range(16)]
    assert len(set(calls)) == 16
    assert [w for _, w in calls] == [0, 1, 2, 3] * 4


def test_the_speedup_is_against_the_fastest_dense_peer():
    seconds = {"Numba": (1, 2, 1), "slow": (20, 40, 20), "fast": (8, 18, 10), "sparse": (2, 4, 2)}
    timings = {name: Timing(rounds) for name, rounds in seconds.items()}
    case = "down", 4, 8, 1, "float32", 0.9, None, 2e10, 2e9
    result = Comparison(*case, "a CPU", "Numba", ("slow", "fast"), timings)
    assert (result.baseline, result.speedup, result.limit, result.gbps) == ("fast", 9, 10, 2)
    row = suite.summary(result)
    assert (row["range"], row["reached"], row["over any peer"]) == (
        "8.00–10.00",
        "90%",
        "2.00× sparse",
    )
    assert Comparison.from_json(json.loads(json.dumps(result.to_json()))) == result


@pytest.mark.parametrize("tokens", [1, 3])
def test_every_peer_computes_the_product(tokens):
    h, rows = random_activations(0.7, 40, tokens)[0], torch.randn(40, 24)
    h[1:2] = 0
    for name, peer in (peers.dense_down(h.dtype, h.device) | peers.SPARSE_DOWN).items():
        stored = rows.T.contiguous().view(40, 24) if "linear" in name else rows
        torch.testing.assert_close(torch.as_tensor(peer(h, stored)), h @ rows)
    up, down, x = nn.Linear(24, 40), nn.Linear(40, 24), torch.randn(tokens, 24)
    gate = nn.Linear(24, 40)
    blocks = [peers.Block(up, down, None, "relu2"), peers.Block(up, down, gate, "relu")]
    dense = peers.dense_blocks(blocks, x, compiled=False)
    assert list(dense) == ["PyTorch", "NumPy"]
    for peer in dense.values():
        torch.testing.assert_close(torch.as_tensor(peer(x, 0)), down(up(x).relu() ** 2))
        torch.testing.assert_close(torch.as_tensor(peer(x, 1)), down(gate(x).relu() * up(x)))


def test_the_dense_peers_keep_their_down_weight_row_by_row():
    up, down = nn.Linear(24, 40), nn.Linear(40, 24)
    benches.measure_blocks(
        [peers.Block(up, down, None, "relu2")], [torch.randn(2, 1, 24)], rounds=1
    )
    assert down.weight.is_contiguous()


def test_bytes_count_the_rows_that_any_token_needs():
    h = torch.zeros(1, 2, 100)
    h[0, 0, :10] = h[0, 1, 5:20] = 1
    result = DownBench(32, 100, pool_bytes=0).measure(h, rounds=1, sparse_peers=True)
    assert (result.zeros, result.limit) == pytest.approx((0.875, 5))
    assert result.sparse_bytes == pytest.approx(20 * 32 * 4)


def test_blocks_have_the_zeros_that_were_asked_for():
    result = BlockBench(64, 2000, pool_bytes=0).measure(0.9, screen=True, rounds=1)
    assert result.zeros == pytest.approx(0.9, abs=0.01)
    assert 1 - result.zeros < result.passed < 0.13
    assert result.dense_bytes == traffic.block_bytes(64, 2000, 0)
    assert result.sparse_bytes == traffic.block_bytes(64, 2000, result.zeros, passed=result.passed)


def test_a_gated_block_skips_the_rows_of_two_matrices_in_three():
    bench = GatedBench(64, 2000, pool_bytes=0)
    result, screened = (bench.measure(0.9, screen=on, rounds=1) for on in (False, True))
    assert result.zeros == pytest.approx(0.9, abs=0.01)
    assert result.limit == pytest.approx(3 / (3 - 2 * result.zeros))
    assert result.dense_bytes == screened.dense_bytes == 3 * 64 * 2000 * 4
    assert 1 - screened.zeros < screened.passed < 0.13  # so the screen is the gate's


@pytest.mark.parametrize("works", [False, True])
def test_torch_compile_is_a_peer_only_where_it_works(monkeypatch, works):
    def no_compiler(*_):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", lambda function, **_: function if works else no_compiler)
    result = BlockBench(8, 32, pool_bytes=0).measure(0.5, compiled=True, rounds=1)
    assert ("torch.compile" in result.dense) == works


@pytest.mark.parametrize("part", ["down", "block", "screened", "gated block", "gated screened"])
def test_the_runner_takes_a_timer_and_holds_one_set_of_weights(part):
    def timer(contenders, *, rounds, device):
        assert device.type == "cpu"
        return {name: Timing((1 + 2 * (name != "auto"),) * rounds) for name in contenders}

    runner, case = suite.Runner(pool_bytes=0), suite.Case(part, (8, 40), backend="auto")
    result = runner.measure(case, 2, timer)
    assert (result.part, result.dim, result.hidden, result.kernel) == (part, 8, 40, "auto")
    assert result.ratios(result.baseline).rounds == (3, 3)
    held = weakref.ref(runner.bench(case))
    assert runner.bench(case._replace(zeros=0)) is held()
    runner.bench(case._replace(shape=(8, 8)))
    assert held() is None


def test_the_bytes_model():
    dense = traffic.block_bytes(1000, 4000, 0)
    assert dense == 32e6
    assert dense / traffic.block_bytes(1000, 4000, 0.9) == pytest.approx(20 / 11)
    assert traffic.block_bytes(1000, 4000, 0.9, 2, 0.2) == pytest.approx(4.048e6 + 1.6e6 + 0.8e6)
    assert traffic.block_bytes(1000, 4000, 0.9, gated=True) == pytest.approx(48e6 / 2.5)
    assert traffic.block_bytes(1000, 4000, 0.9, 2, 0.2, gated=True) == pytest.approx(7.248e6)


def test_a_wrong_kernel_is_not_timed(monkeypatch):
    monkeypatch.setattr(cpu, "sum_rows", lambda h, rows, *sizes: h @ rows * 1.001)
    with pytest.raises(ArithmeticError, match="numba is wrong"):
        DownBench(32, 100, pool_bytes=0).measure(random_activations(0.5, 100))
    monkeypatch.setattr(cpu, "bind", lambda w: lambda x, *_: (reference.block(x, w) * 1.001, 0))
    with pytest.raises(ArithmeticError, match="numba is wrong"):
        BlockBench(32, 100, pool_bytes=0).measure(0.5)


def test_the_simulator_is_not_timed():
    with pytest.raises(InputError, match="simulated"):
        DownBench(8, 8, pool_bytes=0).measure(random_activations(0.5, 8), backend="triton")


def test_the_command_prints_a_table_and_writes_a_record(monkeypatch, tmp_path, capsys):
    def one_of_each(shape):
        return [suite.Case(part, shape) for part in ("down", "block", "screened")]

    monkeypatch.setattr(suite, "default_cases", one_of_each)
    path = tmp_path / "new folder" / "résultat.json"
    assert main(["bench", "--shape", "32x100", "--json", str(path)]) == 0
    first, *others = map(Comparison.from_json, records.read_record(path)["results"])
    assert (first.dim, first.hidden, first.zeros, len(others)) == (32, 100, 0.9, 2)
    assert len(first.timings) == 8
    assert first.label in capsys.readouterr().out


def test_a_shape_that_cannot_fit_is_refused(capsys):
    assert main(["bench", "--shape", "4000000x16000000"]) == 1
    assert "GB of memory" in capsys.readouterr().err
