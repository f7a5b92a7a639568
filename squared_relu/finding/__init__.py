"""Finding a model's feed-forward blocks by what they compute, whatever they are called.

A block is a projection, the *down* one, whose input is made a token at a time from one or two
others. It either returns to their width, or has zeros.
"""

import re
from dataclasses import dataclass, replace
from inspect import isroutine
from itertools import permutations
from typing import NamedTuple

import torch
from torch import nn

from ..ffn import FFN
from ..layers import DTYPES, Sizes, check_layer, forward_from, sizes
from .forms import Form
from .probe import TOKENS, Call, Probe, projections

_NONLINEAR = re.compile("(?i)[egi]lu|sigmoid|tanh|[mw]ish|activation|act_fn")
RELUFY = "`squared-relu relufy` turns a GELU or SwiGLU language model into one that has them"


class Layout(NamedTuple):
    """The attribute names of a block's parts. One projection may be both `up` and `gate`."""

    up: str
    down: str
    gate: str | None = None


@dataclass(frozen=True)
class FoundBlock:
    """A feed-forward block inside a model."""

    name: str
    owner: nn.Module  # the module whose `forward` runs it
    layout: Layout
    activation: str  # "relu", "relu2", or the name of any other
    power: int = 0  # of the ReLU, if the steps between the projections are exactly the kernels'
    inline: bool = True  # whether the owner does anything besides those steps
    no_zeros: str | None = None  # why its activations are not known to have any

    @property
    def up(self) -> nn.Module:
        return self.owner.get_submodule(self.layout.up)

    @property
    def down(self) -> nn.Module:
        return self.owner.get_submodule(self.layout.down)

    @property
    def gate(self) -> nn.Module | None:
        return self.owner.get_submodule(self.layout.gate) if self.layout.gate else None

    @property
    def obstacle(self) -> str | None:
        """Why the block cannot be converted, or None if it can."""
        return self.no_zeros or trouble_with(self.layout.down, self.down)


def trouble_with(name: str, layer: nn.Module) -> str | None:
    """Why a kernel cannot take this projection's place, or None if one can."""
    try:
        check_layer(name, layer)
    except TypeError as error:
        return str(error)
    source = forward_from(layer)
    if source is not layer and not type(source).__module__.startswith("squared_relu."):
        return f"the forward of {name} was replaced, as accelerate does; convert before that"
    return None


def find_blocks(model: nn.Module) -> list[FoundBlock]:
    """Every feed-forward block of `model`, in order, whatever its activation."""
    modules = dict(model.named_modules())
    blocks: list[FoundBlock] = []
    taken, barren = set[str](), set[object]()
    for name, module in reversed(modules.items()):  # each after all that it holds
        if _in_projection(name, modules):
            continue
        prefix = f"{name}." if name else ""
        free = {path: shape for path, shape in projections(module) if prefix + path not in taken}
        if len(free) < 2 or (kind := _kind(module, free)) in barren:
            continue
        if not (found := _blocks_of(module, free)):
            barren.add(kind)  # one layer's attention is like the next one's
            continue
        for block in reversed(found):
            taken.update(prefix + path for path in block.layout if path)
            own = name if len(found) == 1 else prefix + block.layout.down
            blocks.append(replace(block, name=own))
    return blocks[::-1]


def as_block(module: nn.Module, name: str = "") -> FoundBlock | None:
    """The block that `module` itself runs, if there is one."""
    return next((replace(b, name=name) for b in find_blocks(module) if b.owner is module), None)


def stacked_experts(model: nn.Module) -> dict[str, nn.Module]:
    """The modules that keep many experts' matrices in each of two or three tensors."""
    found = {}
    for name, module in model.named_modules():
        own = module.parameters(recurse=False)
        stacks = [len(p) for p in own if p.ndim == 3 and min(p.shape) > 1]
        if len(stacks) in (2, 3) and len(set(stacks)) == 1 and "expert" in name:
            found[name] = module
    return found


def activation_of(experts: nn.Module) -> nn.Module | None:
    """The module that is the activation of stacked experts, if there is one."""
    parts = experts.named_children()
    return next((part for name, part in parts if _NONLINEAR.search(f"{name} {part}")), None)


def has_dropout(block: FoundBlock) -> bool:
    """Whether dropout may come between a block's projections in training."""
    width, _ = sizes(block.up) or (0, 0)
    try:
        probe = Probe(block.owner, width, torch.float32, training=True)
        steps = [call.step for call in probe.calls if call.path in block.layout]
        return any("dropout" in step for step in probe.steps[steps[0] : steps[-1]])
    except Exception:  # the module's own code may raise anything
        return True


def _kind(module: nn.Module, free: dict[str, Sizes]) -> tuple[object, ...]:
    """All that we can see of what a module computes, without running it."""
    parts = list(module.modules())
    settings = (value for part in parts for value in vars(part).values())
    telling = (value for value in settings if isinstance(value, str | bool) or isroutine(value))
    return *free.items(), *map(type, parts), *telling


def _in_projection(name: str, modules: dict[str, nn.Module]) -> bool:
    """An adapter's two small matrices are no block."""
    paths = (name.rsplit(".", up)[0] for up in range(name.count(".") + 1))
    return any(sizes(modules.get(path)) for path in paths)


def _blocks_of(module: nn.Module, free: dict[str, Sizes]) -> list[FoundBlock]:
    """The blocks that the module makes of these projections, which are in no smaller module's."""
    widths = [
        free[up][0]
        for up, down in permutations(free, 2)
        if free[up][1] in (free[down][0], 2 * free[down][0])
        and up.split(".")[0] != down.split(".")[0]
    ]
    failure = None
    for width in dict.fromkeys(widths):
        try:
            probe = Probe(module, width, torch.float32, training=False)
            calls = {call.path: call for call in probe.calls if call.path in free}
            return [block for call in calls.values() if (block := _seen(module, probe, call))]
        except Exception as error:
            failure = failure or error
    return _by_shapes(module, free, failure) if failure else []


def _seen(module: nn.Module, probe: Probe, down: Call) -> FoundBlock | None:
    """The block that ends in this call, if one does."""
    ups, hidden = probe.sources(down), down.input.shape[-1]
    if len(ups) not in (1, 2) or ups[0].output.shape[-1] not in (hidden, 2 * hidden):
        return None
    first, last, width = ups[0], ups[-1], ups[0].input.shape[-1]
    between = probe.steps[first.step : down.step]
    names = [step for step in between if _NONLINEAR.search(step)]
    zeros = bool((down.input == 0).any())
    if not zeros and not (width == down.output.shape[-1] and (names or first is not last)):
        return None

    gated = first is not last or first.output.shape[-1] != hidden
    layout = Layout(last.path, down.path, first.path if gated else None)
    activation = (names or ["unknown"])[0].lower().removesuffix("activation").rstrip("_")
    activation, form = activation.replace("relusquared", "relu2"), down.form or Form(None)
    if form.power:
        layout = Layout(form.second or form.first, down.path, form.second and form.first)
        activation = "relu" if form.power == 1 else "relu2"
    once = [call.path for call in probe.calls if call.path in layout] == [
        c.path for c in (*ups, down)
    ]
    exact = once and first.input is last.input and not probe.spoiled & {first.path, last.path}
    power = form.power if exact else 0
    activation = module.kind if isinstance(module, FFN) else activation
    why = f"it is gated ({activation})" if gated else f"its activation is {activation}"
    why += f", which gives no exact zeros; {RELUFY}"
    block = FoundBlock("", module, layout, activation, power, True, None if zeros else why)
    return replace(block, inline=not (power and is_all(block, probe)))


def is_all(block: FoundBlock, probe: Probe) -> bool:
    """Whether the owner ran the block's steps and nothing else."""
    *ups, down = probe.calls
    paths = [path for path in block.layout if path]
    return (
        not probe.others
        and len(probe.takes) == 1
        and len(probe.calls) == len(paths)
        and all(call.input is probe.given for call in ups)
        and getattr(down.form, "power", 0) == block.power
        and probe.form_of(probe.result) == Form(block.layout.down)
        and not any("." in path for path in paths)
    )


def runs_alike(block: FoundBlock, *, training: bool) -> bool:
    """Whether a block that is all of its owner is so in every dtype, in or out of training."""
    width, _ = sizes(block.up) or (0, 0)
    return all(is_all(block, Probe(block.owner, width, dtype, training)) for dtype in DTYPES)


def _by_shapes(module: nn.Module, free: dict[str, Sizes], failure: Exception) -> list[FoundBlock]:
    """For a module that we cannot run: its two or three projections, if shaped like a block's."""
    own = {path: shape for path, shape in free.items() if "." not in path}
    for down, (hidden, width) in reversed(own.items()):
        ups = [path for path in own if own[path] in ((width, hidden), (width, 2 * hidden))]
        likely = len(ups) == 2 or _NONLINEAR.search(" ".join([*vars(module), *module._modules]))
        if len(ups) == len(own) - 1 in (1, 2):
            relu = any(isinstance(child, nn.ReLU) for child in module.children())
            if hidden <= width or not (likely or relu):
                break
            gated = len(ups) == 2 or own[ups[0]][1] != hidden
            cause = (str(failure).splitlines() or [type(failure).__name__])[0]
            why = f"it does not run on {TOKENS} random tokens alone ({cause}); use from_linears"
            layout = Layout(ups[-1], down, ups[0] if gated else None)
            kind = "relu" if relu else "unknown"
            return [FoundBlock("", module, layout, kind, no_zeros=None if relu else why)]
    return []
