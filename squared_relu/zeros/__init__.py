"""Counting exact zeros, in a tensor and in each layer of a model."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..finding import activation_of, find_blocks, has_dropout, stacked_experts
from ..layers import sizes
from . import dropout, padding
from .counts import Counts, repeated, unseen

_UNFITTED = (
    "the mask does not show which of its tokens are padding. Set tracker.mask to a flat mask, in "
    "the order of the block's tokens, or run them without padding"
)


def sparsity(h: Tensor, *, mask: Tensor | None = None) -> float:
    """The fraction of `h`, of shape (..., hidden), that is exactly zero.

    `mask` has the shape `h.shape[:-1]`, and is true or non-zero for the tokens that count.
    """
    if mask is not None and mask.shape != h.shape[:-1]:
        raise ValueError(
            f"mask should have shape {tuple(h.shape[:-1])}, one entry for each token, "
            f"not {tuple(mask.shape)}"
        )
    h = h if mask is None else h[mask.to(h.device) != 0]
    if not h.numel():
        raise ValueError("there are no activations to count: h is empty, or mask keeps no token")
    return (h.numel() - int(h.count_nonzero())) / h.numel()


class SparsityTracker:
    """The zeros that `track_sparsity` has seen since it began, or since `reset`.

    Set `mask`, of shape (batch, time), to leave padding out of the calls that follow. While it is
    None, the arguments of a Hugging Face model or of PyTorch's transformer layers say what is
    padding, and a decoder's own mask always comes first.

    In any other model, a block may have time as its first axis. Its shape cannot show that if it
    is square or flattened, so such a call is left out, with a warning. To have it counted, give a
    flat mask, in the order of the block's tokens.
    """

    def __init__(self) -> None:
        self.mask: Tensor | None = None
        self._blocks: list[Counts] = []
        self._calls = padding.Calls()
        self._weighs = False

    @property
    def zeros(self) -> dict[str, float]:
        """The fraction of zeros in each block that has been counted, by the block's name."""
        return {block.name: int(block.zeros) / int(block.total) for block in self._counted()}

    @property
    def tokens(self) -> dict[str, int]:
        """How many tokens each of those fractions is over."""
        return {block.name: int(block.tokens) for block in self._counted()}

    @property
    def overall(self) -> float:
        """The fraction of zeros in those blocks together. NaN until there is one."""
        blocks = self._counted()
        total = sum(int(block.total) for block in blocks)
        return sum(int(block.zeros) for block in blocks) / total if total else math.nan

    @property
    def dead(self) -> dict[str, float]:
        """The share of each block's neurons that have not fired. Stacked experts are left out.

        A rare neuron looks dead until it has seen enough tokens, so count over thousands.
        """
        return {block.name: sparsity(block.fired) for block in self._counted() if len(block.fired)}

    def penalty(self) -> Tensor:
        """The mean size of the activations since the last call, to add to a loss with a weight.

        It needs `track_sparsity(model, penalty=True)`. Each block counts equally, and padding is
        left out. So is whatever ran without gradients: if that is all, it is zero, and warns.
        """
        if not self._weighs:
            raise RuntimeError("ask for the penalty first: track_sparsity(model, penalty=True)")
        blind = [block.name for block in self._blocks if block.trained_without_graph()]
        means = [mean for block in self._blocks if (mean := block.take_mean()) is not None]
        if (blind or not means) and not is_dynamo_compiling():
            warnings.warn(
                f"the penalty leaves out {', '.join(blind) or 'every block'}; call it after a "
                "forward pass with gradients, and give any checkpointing use_reentrant=False",
                stacklevel=2,
            )
        if not means:
            return torch.zeros(())
        return torch.stack([mean.to(means[0].device) for mean in means]).mean()

    def reset(self) -> None:
        for block in self._blocks:
            block.reset()

    def _counted(self) -> list[Counts]:
        if missed := [block.name for block in self._blocks if block.missed]:
            warnings.warn(
                f"track_sparsity left out compiled calls to {', '.join(missed)}; "
                "run one without torch.compile to see why",
                stacklevel=3,
            )
        return [block for block in self._blocks if block.total]

    def _mask_in(self, stack: nn.Module) -> Tensor | None:
        call = self._calls.running.get(stack)
        if call and call.mask is not None and (call.decodes or self.mask is None):
            return call.mask
        return None if self.mask is None else torch.as_tensor(self.mask) != 0

    def _see(
        self,
        block: Counts,
        place: padding.Place,
        module: nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *output: Any,
    ) -> None:
        """Count what enters a down projection, or what leaves stacked experts' activation."""
        h = next(iter((*output, *args, *kwargs.values())), None)
        if not isinstance(h, Tensor) or repeated() or self._calls.routing == "padded":
            return
        h = dropout.undo(h) if block.has_dropout else h
        if h is None:
            block.leave_out("in training, dropout is not its last step before the down projection")
            return
        with unseen():
            mask = None if self._calls.routing or h.is_nested else self._mask_in(place.stack)
            h = torch.cat(h.unbind()) if h.is_nested else h
            tokens = h.shape[:-1]
            keep = h.new_ones(tokens.numel(), dtype=torch.bool)
            if mask is not None:
                keep, doubt = padding.fit(mask.to(h.device), tokens, place, routed=bool(output))
                block.leave_out(_UNFITTED, doubt)
            empty = None if self._calls.routing else self._calls.empty_slots
            if empty is not None and (output or mask is None):
                keep = keep & ~empty
                block.leave_out("it is given rows of zeros, which are not tokens", empty)
            h = h.reshape(len(keep), h.shape[-1])
            block.count(h, keep)
            if self._weighs:
                block.weigh(h, keep, module.training)

    def _route(self, place: padding.Place, experts: nn.Module, args: tuple[Any, ...]) -> None:
        if repeated() or not args or not isinstance(args[0], Tensor):
            return
        with unseen():
            self._calls.empty_slots = ~args[0].any(dim=-1).all()
            self._run_unpadded(place, experts, args)

    def _run_unpadded(
        self, place: padding.Place, experts: nn.Module, args: tuple[Any, ...]
    ) -> None:
        """An expert cannot tell which of its tokens are padding. So run and count them without."""
        mask = self._mask_in(place.stack)
        if is_dynamo_compiling() or mask is None or mask.all():
            return
        if not all(isinstance(a, Tensor) and a.shape[:1] == (mask.numel(),) for a in args):
            return
        orders = padding.orders(mask, args[0].shape[:1], place.batch_first)
        if len(orders) != 1:
            return
        keep, device = orders[0], args[0].device
        self._calls.routing = "real"
        with (
            torch.set_grad_enabled(self._weighs and torch.is_grad_enabled()),
            torch.random.fork_rng(
                [] if device.type == "cpu" else [device], device_type=device.type
            ),
        ):
            if keep.any():
                experts.forward(*(a[keep.to(device)] for a in args))
        self._calls.routing = "padded"

    def _routed(self, *_: object) -> None:
        self._calls.routing, self._calls.empty_slots = None, None


class _Hook(partial[None]):
    """In a model that is saved or copied while it is tracked, this hook removes itself."""

    only_looks = True  # so a fused block can call it, and stay fused

    def __reduce__(self) -> Any:
        return partial, (_unhook,)


def _unhook(module: nn.Module, *_: Any) -> None:
    for hooks in module._forward_pre_hooks, module._forward_hooks:
        for key in [key for key, hook in hooks.items() if getattr(hook, "func", 0) is _unhook]:
            del hooks[key]


@contextmanager
def track_sparsity(model: nn.Module, *, penalty: bool = False) -> Iterator[SparsityTracker]:
    """Count the zeros in every feed-forward block of `model`, in training or in inference.

    It finds blocks as `sparsify` does, whatever their activation, and routed experts too::

        with track_sparsity(model) as tracker:
            model(tokens)
        print(tracker.zeros, tracker.overall)

    With `penalty=True` it also holds on to the activations' graph until `tracker.penalty()`.

    It counts what enters each down projection, as it was before any dropout. For experts that are
    stacked in one tensor, it counts what leaves their activation. It works through hooks, so a
    compiled model compiles once more, and a converted block loses its speed meanwhile. A call that
    it cannot count is left out, with a warning.
    """
    blocks, stacked = find_blocks(model), stacked_experts(model)
    kind = type(model).__name__
    if not blocks and not stacked:
        raise ValueError(f"{kind} has no feed-forward block")
    tracker, stacks = SparsityTracker(), padding.stacks(model)
    tracker._weighs = penalty

    def place(name: str) -> padding.Place:
        while name not in stacks:
            name = name.rpartition(".")[0]
        return padding.Place(stacks[name], padding.batch_first(stacks[name]))

    with ExitStack() as hooks:

        def before(module: nn.Module, *hook: Any, with_kwargs: bool = True) -> None:
            handle = module.register_forward_pre_hook(_Hook(*hook), with_kwargs=with_kwargs)
            hooks.enter_context(handle)

        def after(module: nn.Module, *hook: Any) -> None:
            handle = module.register_forward_hook(_Hook(*hook), with_kwargs=True, always_call=True)
            hooks.enter_context(handle)

        for name, stack in stacks.items():
            caller = place(name.rpartition(".")[0]).stack if name else None
            if padding.may_be_told(stack):
                before(stack, tracker._calls.enter, stack, caller, padding.parameters(stack))
                after(stack, tracker._calls.leave, stack)
        for block in blocks:
            neurons, _ = sizes(block.down) or (0, 0)
            counts = Counts(block.name or kind, block.down, neurons)
            counts.signed = not block.power or block.gate is not None
            counts.has_dropout = has_dropout(block)
            tracker._blocks.append(counts)
            before(block.down, tracker._see, counts, place(block.name))
            hooks.enter_context(_recompiled(block.down))
            if counts.has_dropout:
                for projection in {block.up, block.gate or block.up}:
                    after(projection, dropout.watch, neurons)
                after(block.down, dropout.stop)
                after(block.owner, dropout.stop)  # in case of an error
        hooks.callback(dropout.stop)
        for name, experts in stacked.items():
            tracker._blocks.append(counts := Counts(name, experts, neurons=0))
            hooks.enter_context(_recompiled(experts))
            if activation := activation_of(experts):
                after(activation, tracker._see, counts, place(name))
            else:
                counts.leave_out("its activation is not a module")
        for name, module in model.named_modules():
            if name in stacked or name.rpartition(".")[2] == "experts":
                before(module, tracker._route, place(name), with_kwargs=False)
                after(module, tracker._routed)
        yield tracker
    if not tracker._counted() and not any(block.calls for block in tracker._blocks):
        warnings.warn(
            f"track_sparsity saw no block of {kind} run; run it inside the `with`", stacklevel=3
        )


@contextmanager
def _recompiled(module: Any) -> Iterator[None]:
    """`torch.compile` does not notice a new hook. It does notice another type of dictionary."""
    for part in module.modules():
        part._parameters = OrderedDict(part._parameters)
    try:
        yield
    finally:
        for part in module.modules():
            part._parameters = dict(part._parameters)
