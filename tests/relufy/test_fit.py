import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from squared_relu import sparsity
from squared_relu.relufy.fit import Examples, Matrices, Projection, fit_block


def problem(tokens=3000, dim=8, hidden=96):
    first = Projection(torch.randn(hidden, dim) / dim**0.5, torch.zeros(hidden))
    down = Projection(torch.randn(dim, hidden) / hidden**0.5, torch.randn(dim))
    x = torch.randn(tokens, dim) * torch.linspace(0.3, 3, dim) + 1
    y = F.linear(F.gelu(F.linear(x, *first)), *down)
    return Matrices(first, down), x, y


def answer(block, x, power):
    h = F.linear(x, *block.first).relu() ** power
    return F.linear(h, *block.down), h


@pytest.mark.parametrize(("power", "zeros"), [(2, 0.85), (1, 0.7)])
def test_a_fit_has_the_zeros_and_answers_new_inputs_far_better_than_a_swap(power, zeros):
    old, x, y = problem()
    kept = [tensor.clone() for tensor in old.tensors()]
    examples = Examples(x[500:], y[500:], torch.ones(2500), torch.eye(8))
    new = fit_block(old, examples, power=power, zeros=zeros, steps=500).block
    got, h = answer(new, x[:500], power)
    assert sparsity(h) == pytest.approx(zeros, abs=0.03)
    assert F.mse_loss(got, y[:500]) < 0.05 * y.var(dim=0).mean()
    assert F.mse_loss(got, y[:500]) < F.mse_loss(answer(old, x[:500], 2)[0], y[:500]) / 100
    assert all(map(torch.equal, kept, old.tensors()))


def test_tokens_and_directions_that_matter_more_get_smaller_errors():
    old, x, y = problem(hidden=12)

    def errors(importance, metric):
        examples = Examples(x, y, importance, metric)
        new = fit_block(old, examples, power=2, zeros=0.8, steps=400).block
        return (answer(new, x, 2)[0] - y).square()

    even, few = errors(torch.ones(len(x)), torch.eye(8)), x[:, -1] > 4
    assert errors(few + 0.01, torch.eye(8))[few].mean() < even[few].mean() / 2
    assert errors(torch.ones(len(x)), torch.eye(8)[0].diag())[:, 0].mean() < even[:, 0].mean() / 2


class OnAppleSilicon(torch.Tensor):
    """As a tensor on `mps` does, it refuses to meet float64 until it has gone to the CPU."""

    @classmethod
    def __torch_function__(cls, op, types, args=(), kwargs=None):
        result = super().__torch_function__(op, types, args, kwargs)
        if op is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        tensors = [each for each in (*args, result) if isinstance(each, torch.Tensor)]
        with torch._C.DisableTorchFunctionSubclass():
            assert all(each.dtype != torch.float64 for each in tensors), op
        return result


def test_a_fit_needs_no_float64_on_the_device():
    old, x, y = problem(tokens=600)
    problems = [(old, Examples(x, y, torch.ones(600), torch.eye(8)))]
    problems.append(tree_map_only(torch.Tensor, OnAppleSilicon, problems[0]))
    fits = [fit_block(*each, power=2, zeros=0.8, steps=3) for each in problems]
    assert fits[1].errors == pytest.approx(fits[0].errors)
