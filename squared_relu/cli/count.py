"""Count the instructions that the Triton kernels run on a GPU. This needs Triton, but no GPU.

It compiles the masked and the packed kernel for an A100 and an H100, for one token in float16.
"""

import argparse

from .bench import add_shape

LEGEND = """
counted   Warp instructions come from the machine code and the mean trips of its loop, for zeros
          at random places. Atomic adds and stored sums count one for each float.
modelled  Each time is the least that the card's peak rate allows. A launch needs the larger one."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shape(parser)


def run(args: argparse.Namespace) -> None:
    from ..bench import instructions, suite

    counts = [
        count
        for target in instructions.CARDS
        for kernel in instructions.KERNELS
        for count in instructions.count(kernel, target, *args.shape)
    ]
    print("The down projection at {} × {}, for one token in float16.\n".format(*args.shape))
    print(suite.table(map(instructions.summary, counts)))
    print(LEGEND)
