"""Counting exact zeros, in a tensor and in each layer of a model."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..finding import activation_of, find_blocks, has_dropout, stacked_experts
from ..layers import sizes
from . import dropout, padding
from .counts import Counts, repeated, unless_repeated, unseen
from .padding import Arguments, Call

_UNFITTED = (
    "it cannot tell its tokens from padding. Set tracker.mask to a flat mask, in the order of the "
    "block's tokens, or run them without padding. Experts that are given rows of zeros are never "
    "counted"
)


def sparsity(h: Tensor, *, mask: Tensor | None = None) -> float:
    """The fraction of `h`, of shape (..., hidden), that is exactly zero.

    `mask` has the shape `h.shape[:-1]`, and is true or non-zero for the tokens that count.
    """
    if mask is not None:
        if mask.shape != h.shape[:-1]:
            raise ValueError(
                f"mask should have shape {tuple(h.shape[:-1])}, one entry for each token, "
                f"not {tuple(mask.shape)}"
            )
        h = h[mask.to(h.device) != 0]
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

    def __init__(self, penalty: bool = False) -> None:
        self.mask: Tensor | None = None
        self._blocks: list[Counts] = []
        self._calls = padding.Calls()
        self._weighs = penalty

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

    def _real(self, x: Tensor, unpadded: bool = False) -> tuple[Tensor, Tensor | bool]:
        """Which rows of `x` are real tokens, as a flat mask, and whether that is in doubt."""
        call = self._calls.innermost()
        mask = call.mask if call.overrides or self.mask is None else self.mask
        if mask is None or unpadded:
            return x.new_ones(x.shape[:-1].numel(), dtype=torch.bool), False
        mask = torch.as_tensor(mask, device=x.device) != 0
        return padding.fit(mask, x.shape[:-1], call.batch_first)

    def _see(
        self,
        block: Counts,
        module: nn.Module,
        args: tuple[object, ...],
        kwargs: Arguments,
        *output: object,
    ) -> None:
        """Count what enters a down projection, or what leaves stacked experts' activation."""
        h = next(iter((*output, *args, *kwargs.values())), None)
        if not isinstance(h, Tensor) or repeated() or self._calls.innermost().counted:
            return
        h = dropout.undo(h) if block.has_dropout else h
        if h is None:
            block.leave_out("in training, dropout is not its last step before the down projection")
            return
        with unseen():
            nested = h.is_nested  # as PyTorch's encoder passes its tokens, without their padding
            h = torch.cat(h.unbind()) if nested else h
            keep, doubt = self._real(h, unpadded=nested)
            block.leave_out(_UNFITTED, doubt)
            if is_dynamo_compiling():
                keep = unless_repeated(keep)
            h = h.reshape(len(keep), h.shape[-1])
            block.count(h, keep)
            if self._weighs:
                block.weigh(h, keep, module.training)

    def _route(self, experts: nn.Module, args: tuple[object, ...], kwargs: Arguments) -> None:
        """An expert cannot tell which of its tokens are padding. So run and count them without."""
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        if repeated() or not tensors:
            return
        x = tensors[0]
        running = self._calls.running
        with unseen():
            self._calls.leave(experts)  # Ctrl-C leaves calls behind
            keep, doubt = self._real(x)
            rows = [each for each in tensors if each.shape[:1] == keep.shape]
            can_run = not kwargs and len(rows) == len(args) and not is_dynamo_compiling()
            if not can_run or doubt or keep.all():
                all_real = keep.all() & x.any(dim=-1).all()  # a row of zeros is an empty slot
                running[experts] = Call({}, all_real, overrides=True)
                return
            running[experts] = Call({}, mask=None, overrides=True)
            with (
                torch.set_grad_enabled(self._weighs and torch.is_grad_enabled()),
                torch.random.fork_rng([] if x.is_cpu else [x.device], device_type=x.device.type),
            ):
                if keep.any():
                    experts.forward(*(each[keep] for each in rows))
            running[experts] = Call({}, counted=True)


class _Hook(partial[None]):
    """In a model that is saved or copied while it is tracked, this hook removes itself."""

    only_looks = True  # so a fused block can call it, and stay fused

    def __reduce__(self) -> tuple[object, ...]:
        return partial, (_unhook,)


def _unhook(module: nn.Module, *_: object) -> None:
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
    tracker = SparsityTracker(penalty)
    calls = tracker._calls

    with ExitStack() as hooks:

        def before(module: nn.Module, hook: Callable[..., None], *args: object) -> None:
            handle = module.register_forward_pre_hook(_Hook(hook, *args), with_kwargs=True)
            hooks.enter_context(handle)

        def after(module: nn.Module, hook: Callable[..., None], *args: object) -> None:
            hook = _Hook(hook, *args)
            handle = module.register_forward_hook(hook, with_kwargs=True, always_call=True)
            hooks.enter_context(handle)

        def add(name: str, module: nn.Module, neurons: int) -> Counts:
            _recompile(module, OrderedDict)
            hooks.callback(_recompile, module, dict)
            tracker._blocks.append(Counts(name, module, neurons))
            return tracker._blocks[-1]

        for name, module in model.named_modules():
            if name in stacked or name.rpartition(".")[2] == "experts":
                before(module, tracker._route)
                after(module, calls.leave)
            elif padding.is_given_tokens(module, outermost=module is model):
                before(module, calls.enter, padding.parameters(module), module is model)
                after(module, calls.leave)
        for block in blocks:
            neurons, _ = sizes(block.down) or (0, 0)
            counts = add(block.name or kind, block.down, neurons)
            counts.signed = not block.power or block.gate is not None
            counts.has_dropout = has_dropout(block)
            before(block.down, tracker._see, counts)
            if counts.has_dropout:
                for projection in {block.up, block.gate or block.up}:
                    after(projection, dropout.watch, neurons)
                after(block.down, dropout.stop)
                after(block.owner, dropout.stop)  # in case of an error
        hooks.callback(dropout.stop)
        for name, experts in stacked.items():
            counts = add(name, experts, neurons=0)
            if activation := activation_of(experts):
                after(activation, tracker._see, counts)
            else:
                counts.leave_out("its activation is not a module")
        yield tracker
    if not tracker._counted() and not any(block.calls for block in tracker._blocks):
        warnings.warn(
            f"track_sparsity saw no block of {kind} run; run it inside the `with`", stacklevel=3
        )


def _recompile(module: nn.Module, dictionary: type[dict]) -> None:
    """`torch.compile` does not notice a new hook. It does notice another type of dictionary."""
    for part in module.modules():
        part._parameters = dictionary(part._parameters)
