"""The bytes-moved model: how many weight bytes one token needs. Its figures are *modelled*."""

SCREEN_BYTES_PER_NEURON = 12  # scale, slack and offset, beside the int8 row


def down_bytes(dim: int, hidden: int, zeros: float, itemsize: int = 4) -> float:
    """The live rows of the down matrix, when a share `zeros` of the activations is zero."""
    return (1 - zeros) * hidden * dim * itemsize


def block_bytes(
    dim: int,
    hidden: int,
    zeros: float,
    itemsize: int = 4,
    passed: float | None = None,
    *,
    gated: bool = False,
) -> float:
    """The matrix that finds the zeros, and the live rows of the other one, or two if `gated`.

    With a screen, `passed` is the share of neurons that it cannot rule out.
    """
    first: float = hidden * dim * itemsize
    if passed is not None:
        first = hidden * (dim + SCREEN_BYTES_PER_NEURON) + passed * first
    return first + (2 if gated else 1) * down_bytes(dim, hidden, zeros, itemsize)


def shared_zeros(zeros: float, tokens: int) -> float:
    """The share of rows that none of `tokens` tokens needs, if their zeros are independent."""
    return zeros**tokens
