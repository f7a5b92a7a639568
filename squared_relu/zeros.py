"""Counting exact zeros, in a tensor and in each layer of a model."""

import inspect
import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

from .finding import find_blocks, stacked_experts
from .layers import sizes

_Place = tuple[nn.Module, bool]  # the stack around a block, and whether time is its first axis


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
    None, a Hugging Face model's own two-dimensional `attention_mask` is used. A block may have
    time as its first axis. With as many sequences as tokens the shapes cannot show that, and it is
    known only of PyTorch's transformer layers, FSMT and XLNet; for another such model, give `mask`
    transposed.
    """

    def __init__(self) -> None:
        self.mask: Tensor | None = None
        # Zeros, activations, tokens and calls ever; then how often each neuron has fired.
        self._counts: dict[str, Tensor] = {}
        self._sizes: dict[str, list[Any]] | None = None  # for `penalty`: see `_weigh`
        self._model_masks: dict[nn.Module, Tensor | None] = {}
        self._latest: tuple[Any, Any] = None, None  # the whole model's tokens and mask
        self._routing: str | None = None  # while experts run: see `_route`

    @property
    def zeros(self) -> dict[str, float]:
        """The fraction of zeros in each block that has run, by the block's name."""
        return {name: zeros / total for name, (zeros, total, *_) in self._read().items()}

    @property
    def tokens(self) -> dict[str, int]:
        """How many tokens each of those fractions is over."""
        return {name: counts[2] for name, counts in self._read().items()}

    @property
    def overall(self) -> float:
        """The fraction of zeros in all blocks together. NaN until one has run."""
        counts = self._read().values()
        return sum(c[0] for c in counts) / sum(c[1] for c in counts) if counts else math.nan

    @property
    def dead(self) -> dict[str, float]:
        """The share of each block's neurons that have not fired. Stacked experts are left out.

        A rare neuron looks dead until it has seen enough tokens, so count over thousands.
        """
        fired = {name: self._counts[name][4:] for name in self._read()}
        return {
            name: int((fired[name] == 0).sum()) / len(fired[name])
            for name, (zeros, total, *_) in self._read().items()
            if len(fired[name]) and zeros + fired[name].sum() == total
        }

    def penalty(self) -> Tensor:
        """The mean size of the activations since the last call, to add to a loss with a weight.

        It needs `track_sparsity(model, penalty=True)`. Each block counts equally. Padding is left
        out, except in routed experts, and so is whatever ran without gradients.
        """
        if self._sizes is None:
            raise RuntimeError("ask for the penalty first: track_sparsity(model, penalty=True)")
        means, blind = [], []
        for name, calls in self._sizes.items():
            if seen := [call for call in calls if call]:
                total = sum((size * keep).sum() for size, keep in seen)
                tokens = torch.stack([keep.sum() for _, keep in seen]).sum()
                means.append(total / tokens.clamp(min=1))
            elif calls:
                blind.append(name)
            calls.clear()
        cure = "call it after the forward pass, and give any checkpointing use_reentrant=False"
        if not means:
            raise RuntimeError(f"no block has run with gradients since the last penalty; {cure}")
        if blind:
            warnings.warn(f"the penalty leaves out {', '.join(blind)}; {cure}", stacklevel=2)
        return torch.stack([mean.to(means[0].device) for mean in means]).mean()

    def reset(self) -> None:
        for counts in self._counts.values():
            counts[:3] = counts[4:] = 0

    def _read(self) -> dict[str, list[int]]:
        return {name: row for name, c in self._counts.items() if (row := c[:4].tolist())[1]}

    def _see_call(self, model: nn.Module, stack: nn.Module, args: Any, kwargs: Any) -> None:
        given = dict(zip(inspect.signature(stack.forward).parameters, args, strict=False)) | kwargs
        mask = given.get("attention_mask")
        mask = mask if isinstance(mask, Tensor) and mask.ndim == 2 else None
        ids = given.get("input_ids")
        if mask is None and stack is not model and ids is not None and ids is self._latest[0]:
            mask = self._latest[1]  # RWKV does not hand its mask on
        for tokens in ids, given.get("inputs_embeds"):
            if mask is not None and isinstance(tokens, Tensor) and tokens.ndim > 1:
                mask = mask[:, -tokens.shape[1] :]  # with a cache, only the newest tokens run
        self._model_masks[stack] = mask
        if stack is model:
            self._latest = ids, mask

    def _mask_in(self, stack: nn.Module) -> Tensor | None:
        return self._model_masks.get(stack) if self.mask is None else self.mask

    @torch.no_grad()
    def _see(
        self, counts: Tensor, place: _Place, _: Any, args: Any, kwargs: Any, *out: Any
    ) -> None:
        """It adds in place and knows no name, so that `torch.compile` needs one graph for all."""
        h = next(iter((*out, *args, *kwargs.values())), None)
        if self._routing == "all" or not isinstance(h, Tensor) or _repeated():
            return
        h, keep = self._tokens(h, *place)
        fired = (h.bool() & keep[:, None]).sum(dim=0, dtype=torch.int32).to(counts.device)
        tokens = keep.sum().to(counts.device)
        total = tokens * len(fired)
        for at, more in enumerate((total - fired.sum(), total, tokens)):
            counts[at].add_(more)
        counts[3].add_(1)
        if len(counts) == 4 + len(fired):
            counts[4:].add_(fired)

    def _weigh(
        self, calls: list[Any], place: _Place, down: nn.Module, args: Any, kwargs: Any, *out: Any
    ) -> None:
        """Note each token's mean size and whether it counts, or None for training with no graph."""
        h = next(iter((*out, *args, *kwargs.values())), None)
        if self._routing == "real" or not isinstance(h, Tensor):
            return
        if torch.is_grad_enabled():
            h, keep = self._tokens(h, *place)
            size = h.abs().mean(dim=1, dtype=torch.promote_types(h.dtype, torch.float32))
            if not _repeated():  # checkpointing needs the same steps again, and we do not
                calls.append((size, keep))
        elif down.training:
            calls.append(None)

    def _tokens(self, h: Tensor, stack: nn.Module, time_first: bool) -> tuple[Tensor, Tensor]:
        """`h` with one row for each token, and which of those count."""
        mask = None if self._routing or h.is_nested else self._mask_in(stack)  # which hold no pads
        h = torch.cat(h.unbind()) if h.is_nested else h
        mask = None if mask is None else self._fit(mask, h.shape[:-1], time_first)
        h = h.reshape(-1, h.shape[-1])
        keep = h.new_ones(len(h)) if mask is None else mask.to(h.device).flatten()
        return h, keep != 0

    def _fit(self, mask: Tensor, tokens: torch.Size, time_first: bool) -> Tensor | None:
        """The mask in the order of a block's tokens, if we can tell what that is."""
        if tokens == mask.shape[::-1] and (time_first or tokens != mask.shape):
            return mask.T
        if tokens in (mask.shape, (mask.numel(),), (1, mask.numel())):
            return mask
        if (
            self.mask is None
            and len(tokens) == 2
            and len(mask) == tokens[0]
            and tokens[1] < mask.shape[1]
        ):
            return mask[:, -tokens[1] :]  # with a cache, only the newest tokens run
        if not is_dynamo_compiling() and not mask.all():
            warnings.warn(
                "the mask does not fit a block's tokens, so padding was counted", stacklevel=1
            )
        return None

    @torch.no_grad()
    def _route(self, stack: nn.Module, experts: nn.Module, args: Any) -> None:
        """An expert cannot tell which of its tokens are padding. So run and count them without."""
        mask = self._mask_in(stack)
        if mask is None or is_dynamo_compiling() or _repeated() or not args or mask.all():
            return
        if all(isinstance(a, Tensor) and a.shape[:1] == (mask.numel(),) for a in args):
            keep, device = mask.flatten() != 0, args[0].device
            self._routing = "real"
            # Unseen by their dropout, and by selective checkpointing.
            with torch.random.fork_rng([device] * args[0].is_cuda), _disable_current_modes():
                if keep.any():
                    experts.forward(*(a[keep.to(device)] for a in args))
            self._routing = "all"

    def _routed(self, *_: Any) -> None:
        self._routing = None


def _repeated() -> bool:
    """Whether checkpointing is running a block again for its backward pass, or `vmap` is in it."""
    if is_dynamo_compiling():
        return False
    return torch._C._current_graph_task_id() != -1 or torch._C._are_functorch_transforms_active()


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

    It counts what enters each down projection, which in T5's training mode includes dropout's
    zeros. For experts that are stacked in one tensor, it counts what leaves their activation.
    It works through hooks, so a model that `torch.compile` has already run shows nothing, and a
    converted block loses its speed meanwhile. What it cannot count gets a warning, not an error.
    """
    downs = {block.name: block.down for block in find_blocks(model)}
    stacked, tracker, kind = stacked_experts(model), SparsityTracker(), type(model).__name__
    if not downs and not stacked:
        raise ValueError(f"{kind} has no feed-forward block")
    stacks = {name: _stack_around(model, name) for name in (*downs, *stacked)}
    ran: set[str] = set()
    tracker._sizes = {} if penalty else None
    with ExitStack() as hooks:
        keep = hooks.enter_context
        for stack in {model, *stacks.values()}:
            keep(stack.register_forward_pre_hook(_Hook(tracker._see_call, model), with_kwargs=True))
        for name, module in (downs | stacked).items():
            device = next((p.device for p in module.parameters() if not p.is_meta), "cpu")
            neurons, _ = (name in downs and sizes(module)) or (0, 0)
            with torch.inference_mode(False):
                counts = torch.zeros(4 + neurons, dtype=torch.int64, device=device)
            tracker._counts[name or kind] = counts
            place = stacks[name], _time_first(model.get_submodule(name), stacks[name])
            lookers = [_Hook(tracker._see, counts, place)]
            if tracker._sizes is not None:
                calls = tracker._sizes[name or kind] = []
                lookers.append(_Hook(tracker._weigh, calls, place))
            if name in stacked:
                keep(module.register_forward_pre_hook(_Hook(lambda name, *_: ran.add(name), name)))
            for look in lookers:
                if name in downs:
                    keep(module.register_forward_pre_hook(look, with_kwargs=True))
                    continue
                for activation in [c for c in module.children() if not list(c.parameters())][:1]:
                    keep(activation.register_forward_hook(look, with_kwargs=True))
        for name, module in model.named_modules():
            if name in stacked or name.endswith(".experts"):
                route = _Hook(tracker._route, _stack_around(model, name))
                keep(module.register_forward_pre_hook(route))
                keep(module.register_forward_hook(_Hook(tracker._routed), always_call=True))
        yield tracker
    heard = {name for name, counts in tracker._counts.items() if counts[3]}
    if not heard:
        cure = "run it inside the `with`, and before torch.compile has"
        warnings.warn(f"track_sparsity saw no block of {kind} run; {cure}", stacklevel=3)
    elif missed := sorted(ran - heard):
        warnings.warn(f"track_sparsity cannot see inside {', '.join(missed)}", stacklevel=3)


def _stack_around(model: nn.Module, name: str) -> nn.Module:
    """The innermost module around a block that takes token ids: an encoder, decoder or model."""
    while name := name.rpartition(".")[0]:
        module = model.get_submodule(name)
        if "input_ids" in inspect.signature(module.forward).parameters:
            return module
    return model


def _time_first(block: nn.Module, stack: nn.Module) -> bool:
    if isinstance(block, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
        return not getattr(block.self_attn, "batch_first", False)
    return type(stack).__module__.endswith((".modeling_fsmt", ".modeling_xlnet"))
