"""One block's counts, kept so that neither checkpointing nor `torch.compile` is disturbed."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes


class Counts:
    """Tensors that are added to in place, so that one compiled graph serves every block."""

    signed = True  # whether an activation can be negative
    has_dropout = False

    def __init__(self, name: str, module: nn.Module, neurons: int) -> None:
        self.name = name
        device = next((p.device for p in module.parameters() if not p.is_meta), "cpu")
        with torch.inference_mode(False):
            self.fired = torch.zeros(neurons, dtype=torch.int64, device=device)
            counters = (self.fired.new_zeros(()) for _ in range(5))
            self.zeros, self.total, self.tokens, self.calls, self.missed = counters
        # For the penalty: the activations and which tokens count, or None for a call with no graph.
        self._weighed: list[tuple[Tensor, Tensor] | None] = []

    def reset(self) -> None:
        for counter in self.zeros, self.total, self.tokens, self.missed, self.fired:
            counter.zero_()

    def count(self, h: Tensor, keep: Tensor) -> None:
        """`h` is (tokens, neurons), and `keep` is true for the tokens that count."""
        fired = (h.bool() & keep[:, None]).sum(dim=0, dtype=torch.int32).to(self.fired.device)
        tokens = keep.sum().to(self.fired)
        self.tokens.add_(tokens)
        self.total.add_(tokens * len(fired))
        self.zeros.add_(tokens * len(fired) - fired.sum())
        if len(fired) == len(self.fired):
            self.fired.add_(fired)

    def leave_out(self, why: str, when: Tensor | bool = True) -> None:
        """Note a call, and warn `when` it cannot be counted."""
        self.calls.add_(1)
        if is_dynamo_compiling():  # which cannot warn, so the tracker does when it is read
            self.missed.add_(torch.as_tensor(when).to(self.missed))
        elif when:
            warnings.warn(f"track_sparsity does not count {self.name}: {why}", stacklevel=1)

    def weigh(self, h: Tensor, keep: Tensor, training: bool) -> None:
        """`abs` would keep a tensor for the backward pass, so it waits until the block is over."""
        if torch.is_grad_enabled():
            h = h if self.signed else _mean(h)[:, None]
            self._weighed.append((h, keep))
        elif training:
            self._weighed.append(None)

    def trained_without_graph(self) -> bool:
        return bool(self._weighed) and not any(self._weighed)

    def take_mean(self) -> Tensor | None:
        """The mean size of the activations since the last time, if there were any."""
        calls = [call for call in self._weighed if call]
        calls = [(h, keep) for h, keep in calls if is_dynamo_compiling() or keep.any()]
        self._weighed.clear()
        if not calls:
            return None
        sizes = torch.cat([_mean(h.abs()).where(keep, 0) for h, keep in calls])
        tokens = torch.cat([keep for _, keep in calls]).sum()
        return sizes.sum() / tokens.clamp(min=1)


def _mean(h: Tensor) -> Tensor:
    return h.mean(dim=1, dtype=torch.promote_types(h.dtype, torch.float32))


def repeated() -> bool:
    """Whether checkpointing is running a block again for its backward pass, or `vmap` is in it."""
    if is_dynamo_compiling():
        return False
    return torch._C._current_graph_task_id() != -1 or torch._C._are_functorch_transforms_active()


@torch.library.custom_op("squared_relu::unless_repeated", mutates_args=())
def unless_repeated(keep: Tensor) -> Tensor:
    """A compiled graph is the same when checkpointing runs it again, save inside an operator."""
    return keep & (not repeated())


unless_repeated.register_fake(lambda keep: torch.empty_like(keep))


@contextmanager
def unseen() -> Iterator[None]:
    """Hides our steps from checkpointing, which will run the block again without them."""
    if is_dynamo_compiling():
        yield
        return
    as_they_are = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
    with _disable_current_modes(), as_they_are:
        yield
