"""`sparsify`: deciding how each block of a model is converted, and doing all of it or none."""

import logging
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from torch import nn

from .ffn import FFN
from .finding import FoundBlock, find_blocks, stacked_experts, why_not_fused
from .inplace import Fused, SparseDown
from .kernels.choose import backend_for, check_backend
from .layers import check_dtype, forward_from, set_strides, store_by_neuron
from .sparse import Refused, SparseFFN

Model = TypeVar("Model", bound=nn.Module)
FUSED = "fused"
DOWN_ONLY = "down only"
DENSE = "left dense"


class Plan(NamedTuple):
    """What `sparsify` does with one block, and why it does no more."""

    name: str
    how: str
    why: str | None = None
    block: FoundBlock | None = None

    def __str__(self) -> str:
        return f"{self.name or 'the model'}: {self.how}" + (f", as {self.why}" if self.why else "")


def plan(model: nn.Module) -> list[Plan]:
    """One plan for each block of `model`, which is not changed."""
    plans = []
    for block in find_blocks(model):
        if block.obstacle:
            plans.append(Plan(block.name, DENSE, block.obstacle, block))
            continue
        why = None if isinstance(block.owner, SparseFFN) else why_not_fused(block)
        plans.append(Plan(block.name, DOWN_ONLY if why else FUSED, why, block))
    for name in stacked_experts(model):
        plans.append(Plan(name, DENSE, "its experts are stacked in one tensor"))
    return plans


def sparsify(
    model: Model, *, screen: bool = False, backend: str = "auto", verbose: bool = False
) -> Model:
    """Convert every block of `model` whose activations have exact zeros, in place, and return it.

    A block is known by the operations that it runs. A module that is only a ReLU or ReLU² block,
    with or without a gate, is *fused*: one kernel does it all, and `screen=True` skips most of its
    first matrix too. Of a module that does more, only the down projection is converted.
    `verbose=True` prints what became of each block, and why. Any that is not fused is also logged.

    The `state_dict` keeps its keys, shapes and values, so the model saves and loads as before.
    Each down weight is stored column by column, which needs no second copy. If there is nothing to
    convert, a ValueError says why, and after any error the model is as it was. Calling it again
    changes `screen` and `backend`.
    """
    check_backend(backend)
    plans = plan(model)
    kind = type(model).__name__
    if all(each.how == DENSE for each in plans):
        why = plans[0] if plans else "It has no feed-forward block"
        raise Refused(f"cannot sparsify {kind}. {why}")
    with ExitStack() as undo:
        for each in plans:
            if each.block and each.how != DENSE:
                _convert(model, each.block, each.how, screen, backend, undo)
        undo.pop_all()

    counts = Counter(each.how for each in plans)
    outcomes = ", ".join(f"{count} {how}" for how, count in counts.items())
    summary = f"sparsify: of {kind}'s {len(plans)} blocks, {outcomes}."
    if verbose:
        print(*plans, summary, sep="\n")
    else:
        reasons = {each.why: str(each) for each in reversed(plans) if each.why}
        level = logging.WARNING if reasons else logging.INFO
        logging.getLogger(__package__).log(level, "\n  ".join([summary, *reasons.values()]))
    return model


def _convert(
    model: nn.Module, block: FoundBlock, how: str, screen: bool, backend: str, undo: ExitStack
) -> None:
    owner = block.owner
    down = block.down
    check_dtype(f"the down projection of {block.name}", down.weight)
    if down.weight.is_meta:
        raise Refused(f"the weights of {block.name} are not loaded; load them before converting")
    if backend != "auto":
        backend_for(backend, down.weight.device)
    for layer in block.layers:
        for weight in layer.parameters():  # a quantised layer has none
            undo.callback(set_strides, weight, weight.stride())
    _override(down, undo)  # its `forward` may change below
    if isinstance(forward_from(down), SparseDown):  # from an earlier conversion
        del down.forward

    known = isinstance(owner, FFN) or type(owner).__module__.startswith("transformers.")
    if how == DOWN_ONLY:
        store_by_neuron(down)
        down.forward = SparseDown(down, backend).forward  # type: ignore[method-assign]
    elif isinstance(owner, SparseFFN):
        _override(owner, undo, screen=screen, backend=backend)
        owner._convert()
    elif known and block.has_all_weights:
        if owner is model:
            raise Refused("a block cannot replace itself in place; use SparseFFN.from_dense")
        sparse = SparseFFN._from_found(block, screen, backend)
        for name, module in list(model.named_modules(remove_duplicate=False)):
            if module is owner:
                undo.callback(model.set_submodule, name, owner)
                model.set_submodule(name, sparse)
    else:  # other code may hold or inspect a module of the user's own, so it stays
        fused = Fused(owner, SparseFFN._from_found(block, screen, backend))
        _override(owner, undo, forward=fused.forward, _apply=fused._apply)


def _override(module: nn.Module, undo: ExitStack, **attributes: object) -> None:
    """Set attributes. `undo` puts back all that the module has now."""
    own = vars(module)
    undo.callback(own.update, own.copy())
    undo.callback(own.clear)
    own.update(attributes)
