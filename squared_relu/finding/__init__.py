"""Finding a model's feed-forward blocks by what they compute, whatever they are called.

A block is a projection, the *down* one, whose input is made a token at a time from one or two
others. It either returns to their width, or has zeros.
"""

import re
from itertools import permutations
from typing import NamedTuple, cast

import torch
from torch import nn

from ..ffn import FFN
from ..layers import DTYPES, Sizes, altered, check_layer, is_replaced, sizes
from .probe import TOKENS, Call, Probe, probe, projections

_NONLINEAR = re.compile("(?i)[egi]lu|sigmoid|tanh|[mw]ish|activation|act_fn")
RELUFY = "`squared-relu relufy` turns a GELU or SwiGLU language model into one that has them"


class Layout(NamedTuple):
    """The attribute names of a block's parts. One projection may be both `up` and `gate`."""

    up: str
    down: str
    gate: str | None = None


class FoundBlock(NamedTuple):
    """A feed-forward block inside a model."""

    name: str
    owner: nn.Module  # the module whose `forward` runs it
    layout: Layout
    dim: int  # the width of its input
    activation: str  # "relu", "relu2", or the name of any other
    power: int = 0  # of the ReLU, if the steps between the projections are exactly the kernels'
    no_zeros: str | None = None  # why its activations are not known to have any

    @property
    def layers(self) -> list[nn.Linear]:
        """Up, down and any gate. Each is a Linear, or stands where one would."""
        return [cast(nn.Linear, self.owner.get_submodule(path)) for path in self.layout if path]

    @property
    def up(self) -> nn.Linear:
        return self.layers[0]

    @property
    def down(self) -> nn.Linear:
        return self.layers[1]

    @property
    def gate(self) -> nn.Linear | None:
        return self.layers[2] if self.layout.gate else None

    @property
    def has_all_weights(self) -> bool:
        """Whether the owner holds no others, so that replacing it would lose none."""
        return all(key.rpartition(".")[0] in self.layout for key in self.owner.state_dict())

    @property
    def obstacle(self) -> str | None:
        """Why the block cannot be converted, or None if it can."""
        return self.no_zeros or _trouble_with(self.layout.down, self.down)


def _trouble_with(name: str, layer: nn.Module) -> str | None:
    """Why a kernel cannot take this projection's place, or None if one can."""
    try:
        check_layer(name, layer)
    except TypeError as error:
        return str(error)
    if is_replaced(layer):
        return f"the forward of {name} was replaced, as accelerate does; convert before that"
    return None


def find_blocks(model: nn.Module) -> list[FoundBlock]:
    """Every feed-forward block of `model`, in order, whatever its activation."""
    # An adapter's two small matrices are no block.
    in_projections = {part for each in model.modules() if sizes(each) for part in each.modules()}
    blocks: list[FoundBlock] = []
    taken = set[str]()  # projections
    for name, module in reversed(list(model.named_modules())):  # each after all that it holds
        if module in in_projections:
            continue
        prefix = f"{name}." if name else ""
        free = {path: shape for path, shape in projections(module) if prefix + path not in taken}
        found = _blocks_of(module, free)
        for block in reversed(found):
            taken.update(prefix + path for path in block.layout if path)
            own = name if len(found) == 1 else prefix + block.layout.down
            blocks.append(block._replace(name=own))
    return blocks[::-1]


def why_not_fused(block: FoundBlock) -> str | None:
    """Why one kernel cannot do all that the block's owner does, or None if it can."""
    for path, layer in zip(block.layout, block.layers, strict=False):
        if trouble := _trouble_with(str(path), layer):
            return trouble
    if not block.power:
        return "the steps between its projections are not the kernels'"
    if not is_alone(block, training=False):
        return "its module does more than the block"
    if altered(block.owner.modules(), but_for_ours=True):
        return "it has a hook or a replaced forward"
    return None


def is_alone(block: FoundBlock, *, training: bool) -> bool:
    """Whether the owner runs the block, each projection once, and no more, in every dtype."""
    children = sorted({path for path in block.layout if path and "." not in path})
    for dtype in DTYPES:
        run = probe(block.owner, block.dim, dtype, training)
        if not run.simple or sorted(call.path for call in run.calls) != children:
            return False
        seen = _seen(block.owner, run, run.calls[-1])
        if not (seen and seen.power == block.power and run.calls[0].input.equal(run.x)):
            return False
    return True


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
    try:
        run = probe(block.owner, block.dim, torch.float32, training=True)
        steps = [call.step for call in run.calls if call.path in block.layout]
        return any("dropout" in step for step in run.steps[steps[0] : steps[-1]])
    except Exception:  # the module's own code may raise anything
        return True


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
            run = probe(module, width, torch.float32, training=False)
            calls = {call.path: call for call in run.calls if call.path in free}
            return [block for call in calls.values() if (block := _seen(module, run, call))]
        except Exception as error:
            failure = failure or error
    return _by_shapes(module, free, failure) if failure else []


def _seen(module: nn.Module, run: Probe, down: Call) -> FoundBlock | None:
    """The block that ends in this call, if one does."""
    ups = run.sources(down)
    hidden = down.input.shape[-1]
    if len(ups) not in (1, 2) or ups[0].output.shape[-1] not in (hidden, 2 * hidden):
        return None
    gate, up = ups[0], ups[-1]  # one call, in a block with no gate
    names = [step for step in run.steps[gate.step : down.step] if _NONLINEAR.search(step)]
    has_zeros = (down.input == 0).any()
    returns = gate.input.shape[-1] == down.output.shape[-1]
    if not has_zeros and not (returns and (names or gate is not up)):
        return None

    if run.power(down, gate=up, up=gate):  # the gate was the second to run
        gate, up = up, gate
    power = run.power(down, gate, up)
    gated = gate is not up or gate.output.shape[-1] != hidden
    layout = Layout(up.path, down.path, gate.path if gated else None)

    if isinstance(module, FFN):
        activation = module.kind
    elif power:
        activation = "relu" if power == 1 else "relu2"
    else:
        activation = names[0].lower().removesuffix("activation").rstrip("_") if names else "unknown"
        activation = activation.replace("relusquared", "relu2")
    why = f"it is gated ({activation})" if gated else f"its activation is {activation}"
    no_zeros = None if has_zeros else f"{why}, which gives no exact zeros; {RELUFY}"
    return FoundBlock("", module, layout, run.x.shape[-1], activation, power, no_zeros)


def _by_shapes(module: nn.Module, free: dict[str, Sizes], failure: Exception) -> list[FoundBlock]:
    """For a module that we cannot run: its two or three projections, if shaped like a block's."""
    own = {path: shape for path, shape in free.items() if "." not in path}
    relu = any(isinstance(child, nn.ReLU) for child in module.children())
    nonlinear = relu or _NONLINEAR.search(" ".join([*vars(module), *module._modules]))
    if not (len(own) == 3 or (len(own) == 2 and nonlinear)):
        return []
    down = max(own, key=own.__getitem__)  # it has the most inputs
    hidden, dim = own.pop(down)
    if hidden <= dim or not set(own.values()) <= {(dim, hidden), (dim, 2 * hidden)}:
        return []
    ups = list(own)
    gated = len(ups) == 2 or own[ups[0]] != (dim, hidden)
    layout = Layout(ups[-1], down, ups[0] if gated else None)
    if relu:
        return [FoundBlock("", module, layout, dim, "relu")]
    cause = (str(failure).splitlines() or [type(failure).__name__])[0]
    why = f"it does not run on {TOKENS} random tokens alone ({cause}); use from_linears"
    return [FoundBlock("", module, layout, dim, "unknown", no_zeros=why)]
