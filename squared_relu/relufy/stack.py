"""A transformers model as a stack of layers that can be run one at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..files import InputError
from ..finding import FoundBlock, find_blocks
from .texts import draw

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class Call(NamedTuple):
    args: tuple[Tensor, ...]
    kwargs: dict[str, object]
    output: Tensor


@contextmanager
def recording(modules: Iterable[nn.Module]) -> Iterator[list[Call]]:
    """The calls to these modules, in the order in which they return."""
    calls = []

    def record(_: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        calls.append(Call(args, kwargs, output if isinstance(output, Tensor) else output[0]))

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
        yield calls


def layer_of(model: nn.Module, block: FoundBlock) -> nn.Module:
    """The item of the model's list of layers that holds the block."""
    path = block.name.split(".")
    depth = next((i for i, name in enumerate(path) if name.isdigit()), -1)
    return model.get_submodule(".".join(path[: depth + 1]))


class Seen(NamedTuple):
    stream: Tensor  # what leaves the layer
    x: Tensor  # what entered its block, as (tokens, dim)
    y: Tensor  # and what left it


class Stack:
    """A model's layers, each with the arguments that the model gives it for a shape of batch."""

    def __init__(self, model: PreTrainedModel, batches: list[Tensor]) -> None:
        self.model = model
        self.blocks = find_blocks(model)
        self.layers = [layer_of(model, block) for block in self.blocks]
        self.arguments = {}
        for ids in {ids.shape: ids for ids in batches}.values():
            with recording(self.layers) as calls:
                model.base_model(ids, use_cache=False)
            stream, expected = self.enter(ids), calls[-1].output
            self.arguments[stream.shape] = [(call.args[1:], call.kwargs) for call in calls]
            for number in range(len(self.layers)):
                stream = self.run(number, stream).stream
            if not (stream - expected).norm() <= 1e-3 * expected.norm():
                raise InputError("cannot convert this model: its layers do not run one at a time")

    def enter(self, ids: Tensor) -> Tensor:
        """The residual stream that reaches the first layer."""
        streams = []

        def stop(_: nn.Module, args: tuple[Tensor, ...]) -> None:
            streams.append(args[0])
            raise StopIteration

        with suppress(StopIteration), self.layers[0].register_forward_pre_hook(stop):
            self.model.base_model(ids, use_cache=False)
        return streams[0]

    def run(self, number: int, stream: Tensor, nudge: float = 0) -> Seen:
        """One layer alone. `nudge` is added to its block's output."""
        layer, block = self.layers[number], self.blocks[number]
        args, kwargs = self.arguments[stream.shape][number]
        with (
            recording([block.up, block.down, layer]) as calls,
            block.down.register_forward_hook(lambda _, __, y: y + nudge),
        ):
            layer(stream.clone(), *args, **kwargs)
        up, down, whole = calls
        return Seen(whole.output, x=up.args[0].flatten(0, -2), y=down.output.flatten(0, -2))

    def adds(self, number: int, stream: Tensor) -> bool:
        """Whether the block's output goes into the stream as it is, with no norm or factor."""
        change = self.run(number, stream, nudge=1).stream - self.run(number, stream).stream
        return bool((change - 1).abs().max() < 0.05)

    @torch.enable_grad()
    def metrics(self, batches: list[Tensor]) -> list[Tensor]:
        """For each block, how much an error in each direction of its output moves the predictions.

        That is the covariance of the loss's gradient there, for tokens that the model draws itself.
        """
        self.model.get_input_embeddings().requires_grad_()  # so that there is a graph
        generator = torch.Generator().manual_seed(0)
        sums = [torch.tensor(0.0)] * len(self.blocks)
        for ids in batches:
            with recording(block.down for block in self.blocks) as calls:
                logits = self.model(ids, use_cache=False).logits.flatten(0, 1)
            loss = F.cross_entropy(logits, draw(logits.detach(), generator)[:, 0])
            gradients = torch.autograd.grad(loss, [call.output for call in calls])
            for number, gradient in enumerate(gradients):
                gradient = F.normalize(gradient.flatten(0, -2), eps=1e-30)  # no token dominates
                sums[number] = sums[number] + gradient.T @ gradient
        return sums
