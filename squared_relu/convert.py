"""`sparsify`: deciding how each block of a model is converted, and doing all of it or none."""

import logging
from collections import Counter
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

from torch import nn

from .ffn import FFN
from .finding import FoundBlock, find_blocks, stacked_experts, trouble_with
from .inplace import SparseDown
from .kernels.choose import backend_for, check_backend, pays_in_place
from .layers import check_dtype, set_strides, store_by_neuron
from .sparse import Refused, SparseFFN, replaceable

Model = TypeVar("Model", bound=nn.Module)
FUSED, DOWN_ONLY, DENSE = "fused", "down only", "left dense"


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
    blocks = find_blocks(model)
    uses = Counter(b.owner.get_submodule(path) for b in blocks for path in set(b.layout) if path)
    plans = []
    for block in blocks:
        ups = {p: block.owner.get_submodule(p) for p in (block.layout.up, block.layout.gate) if p}
        why = next(filter(None, map(trouble_with, ups, ups.values())), None)
        if not block.power:
            why = "the steps between its projections are not the kernels'"
        elif any(uses[layer] > 1 for layer in ups.values()) and block.inline:
            why = "it shares a projection with another block"
        how = DENSE if block.obstacle else DOWN_ONLY if why else FUSED
        plans.append(Plan(block.name, how, block.obstacle or why, block))
    stacked = "its experts are stacked in one tensor"
    return plans + [Plan(name, DENSE, stacked) for name in stacked_experts(model)]


def sparsify(
    model: Model, *, screen: bool = False, backend: str = "auto", verbose: bool = False
) -> Model:
    """Convert every block of `model` whose activations have exact zeros, in place, and return it.

    A block is known by the operations that it runs. If they are ReLU or ReLU², with or without a
    gate, it is *fused*: one kernel does it all, and `screen=True` skips most of its first matrix
    too. Otherwise only its down projection is converted, which is exact whatever made the zeros.
    `verbose=True` prints what became of each block, and why. Any that is not fused is also logged.

    The `state_dict` keeps its keys, shapes and values, so the model saves and loads as before.
    Each down weight is stored column by column, which needs no second copy. If there is nothing to
    convert, a ValueError says why, and after any error the model is as it was. Calling it again
    changes `screen` and `backend`.
    """
    check_backend(backend)
    plans, kind = plan(model), type(model).__name__
    todo = [(each.block, each.how) for each in plans if each.block and each.how != DENSE]
    if not todo:
        why = plans[0] if plans else "It has no feed-forward block"
        raise Refused(f"cannot sparsify {kind}. {why}")
    with ExitStack() as undo:
        for block, how in todo:
            _convert(model, block, how == FUSED, screen, backend, undo)
        undo.pop_all()
    counts = ", ".join(f"{n} {how}" for how, n in Counter(each.how for each in plans).items())
    summary = f"sparsify: of {kind}'s {len(plans)} blocks, {counts}."
    if verbose:
        print(*plans, summary, sep="\n")
    else:
        reasons = {each.why: each for each in reversed(plans) if each.why}.values()
        level = logging.WARNING if reasons else logging.INFO
        logging.getLogger(__package__).log(level, "\n  ".join(map(str, (summary, *reasons))))
    return model


def _convert(
    model: nn.Module, block: FoundBlock, fuse: bool, screen: bool, backend: str, undo: ExitStack
) -> None:
    owner: Any = block.owner
    down: Any = block.down
    check_dtype(f"the down projection of {block.name}", down.weight)
    if down.weight.is_meta:
        raise Refused(f"the weights of {block.name} are not loaded; load them before converting")
    backend_for(backend, down.weight.device)
    # Other code may hold or inspect a module of the user's own, so that stays where it is.
    known = isinstance(owner, FFN) or type(owner).__module__.startswith("transformers.")
    replacing = fuse and known and replaceable(block)
    if replacing and owner is model:
        raise Refused("a block cannot replace itself in place; use SparseFFN.from_dense")

    if replacing or pays_in_place(down.weight.numel(), backend):
        ups: Any = [layer for layer in (block.up, block.gate) if layer and fuse]
        for layer in (down, *ups):
            undo.callback(set_strides, layer.weight, layer.weight.stride())
        store_by_neuron(down, *ups)
    if earlier := down._modules.get("sparse"):
        earlier.remove()
        undo.callback(earlier.install)
    if fuse and isinstance(owner, SparseFFN):
        undo.callback(vars(owner).update, screen=owner.screen, backend=owner.backend)
        owner.screen, owner.backend, owner._prepared = screen, backend, None
        owner._current()
        return
    sparse = SparseFFN._from_found(block, screen, backend, replacing) if fuse else None
    if sparse:
        sparse._current()
    if not (sparse and replacing):
        kernel = SparseDown(owner, down, sparse, backend)
        undo.callback(kernel.remove)
        return kernel.install()
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is owner:
            undo.callback(model.set_submodule, name, owner)
            model.set_submodule(name, sparse)
