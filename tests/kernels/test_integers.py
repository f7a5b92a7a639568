"""The screen's dot products in integers still give a bound, and hardly a looser one."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from squared_relu.decoder.vocabulary import bounds
from squared_relu.kernels.cpu.integers import ScreenArrays
from squared_relu.kernels.screen import make_screen, upper_bound


def screen_of(weight):
    return ScreenArrays(*(part.numpy() for part in make_screen(weight)))


@given(
    st.sampled_from([1, 31, 32, 100, 768]),
    st.integers(-45, 45),
    st.integers(0, 6),
    st.integers(1, 9),
)
def test_the_bound_holds_even_for_weights_that_int8_holds_exactly(dim, size, outlier, tokens):
    w = torch.randint(-127, 128, (40, dim)).float()  # so their own slack is next to nothing
    w[:, 0], x = 127, torch.randn(tokens, dim) * 2.0**size
    x[:, -1] *= 10**outlier
    w[:tokens, 1:-1] = 127 * x[:, 1:-1].sign()  # what rounding takes from x then all counts one way
    w[:, -1] *= dim == 1
    found = torch.from_numpy(bounds(1, x.numpy(), screen_of(w)))
    assert not (found < x.double() @ w.double().T).any()


def test_it_is_within_a_tenth_of_the_slack():
    w, x = torch.randn(300, 768), torch.randn(5, 768)
    exact, ours = x @ w.T, torch.from_numpy(bounds(1, x.numpy(), screen_of(w)))
    assert (ours - exact).mean() < 1.1 * (upper_bound(x, make_screen(w)) - exact).mean()


@pytest.mark.parametrize("dim", [8192, 2**16])
def test_the_largest_sums_do_not_overflow(dim):
    found = bounds(1, np.ones((1, dim), "f4"), screen_of(torch.ones(4, dim)))
    assert (dim <= found).all() and (found < 1.1 * dim).all()


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_token_that_is_not_finite_passes_every_row(special):
    x = np.ones((2, 64), "f4")
    x[0, 5] = special
    assert (bounds(1, x, screen_of(-torch.ones(4, 64))) <= 0).sum(axis=1).tolist() == [0, 4]
