"""Each share runs once, and a share that fails is never taken for one that ended."""

import numba
import numpy as np
import pytest

from squared_relu.kernels.cpu.shares import in_shares


@in_shares
def mark(share, shares, arrays, failing):
    room = np.ones(2**58 if share == failing else 1)
    arrays[0][share] += room[0] * shares * arrays[1][-1]


@numba.njit(nogil=True)
def marks(shares, failing):
    out = np.zeros(8)
    mark(shares, (out, np.arange(3)), failing)
    return out


@pytest.mark.parametrize("shares", [1, 2, 7])
def test_each_share_runs_once(shares):
    assert marks(shares, -1).tolist() == [2 * shares] * shares + [0] * (8 - shares)


@pytest.mark.parametrize(("shares", "failing"), [(1, 0), (2, 0), (2, 1), (7, 5)])
def test_a_share_that_runs_out_of_memory_fails_the_call(shares, failing):
    with pytest.raises(MemoryError):
        marks(shares, failing)
