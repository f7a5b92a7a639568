"""What we need to know of a projection, and of the call that it is in, before we go around it."""

import sys
from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active, _get_tracing_state
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
Sizes = tuple[int, int]  # inputs, outputs
PLAIN = (Tensor, nn.Parameter)  # a quantised or sharded subclass keeps its values elsewhere


def sizes(layer: nn.Module) -> Sizes | None:
    """The inputs and outputs of any kind of projection, or None for another module."""
    if isinstance(layer, nn.Linear):
        return layer.in_features, layer.out_features
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag) or not hasattr(layer, "weight"):
        return None
    for inputs, outputs in ("in_features", "out_features"), ("nx", "nf"):  # or a Conv1D's
        if hasattr(layer, inputs) and hasattr(layer, outputs):
            return getattr(layer, inputs), getattr(layer, outputs)
    if not layer._modules and isinstance(layer.weight, Tensor) and layer.weight.ndim == 2:
        return layer.weight.shape[1], layer.weight.shape[0]
    return None


def is_conv1d(layer: nn.Module) -> bool:
    """Whether it is GPT-2's kind of Linear, which stores its weight transposed."""
    library = sys.modules.get("transformers.pytorch_utils")
    return library is not None and getattr(type(layer), "forward", 0) is library.Conv1D.forward


def matrix(layer: nn.Module) -> Tensor:
    """A plain projection's weight, as (outputs, inputs)."""
    weight = cast(Tensor, layer.weight)
    return weight.T if is_conv1d(layer) else weight


def layouts(tensors: Iterable[Tensor | None]) -> list[object]:
    """Where each tensor's numbers lie. Two with one layout are the same numbers."""
    return [(t.data_ptr(), t.numel(), t.stride()) for t in tensors if t is not None]


def store_by_neuron(down: nn.Linear, *ups: nn.Linear) -> None:
    """Store each neuron's weights side by side, as the kernels read them. No value changes."""
    for layer in (*ups, down):
        rows, columns = layer.weight.shape
        by_column = (layer is down) != is_conv1d(layer)
        set_strides(layer.weight, (1, rows) if by_column else (columns, 1))


def set_strides(weight: Tensor, strides: tuple[int, ...]) -> None:
    if weight.stride() == strides:
        return
    with torch.inference_mode(weight.is_inference()), torch.no_grad():
        weight.data = weight.new_empty_strided(weight.shape, strides).copy_(weight)
        if weight.grad is not None:  # a fused optimiser takes the two to be stored alike
            weight.grad = torch.empty_like(weight).copy_(weight.grad)


def check_layer(name: str, layer: nn.Module) -> None:
    """Refuse a projection that may compute anything but `x @ weight.T + bias`."""
    plain = getattr(type(layer), "forward", None) is nn.Linear.forward or is_conv1d(layer)
    if not plain or layer._parameters.keys() != {"weight", "bias"}:
        raise TypeError(
            f"{name} must be a plain nn.Linear, and this {type(layer).__name__} may compute "
            "something else; merge any adapter before converting, and undo any quantising"
        )
    for tensor in layer._parameters.values():
        if tensor is not None and type(tensor) not in PLAIN:
            raise TypeError(f"{name} must hold plain tensors, not a {type(tensor).__name__}")


def check_linears(up: nn.Linear, down: nn.Linear, gate: nn.Linear | None = None) -> None:
    """Refuse the projections of a block that the kernels cannot run."""
    layers = {"up": up, "down": down} | ({} if gate is None else {"gate": gate})
    for name, layer in layers.items():
        check_layer(name, layer)
        for tensor in layer.parameters(recurse=False):
            check_dtype(f"the {name} projection", tensor)
            if tensor.is_meta or tensor.device != up.weight.device:
                found = f"{up.weight.device} and {tensor.device}"
                raise ValueError(f"the weights must be loaded on one device, not {found}")
        shape = tuple(matrix(layer).shape)
        bias = layer.bias
        if len(shape) != 2 or 0 in shape or (bias is not None and bias.shape != shape[:1]):
            raise ValueError(f"the {name} weight, {shape}, is empty or does not fit its bias")
    outputs = matrix(up).shape[0]
    inputs = matrix(down).shape[1]
    if outputs != inputs:
        raise ValueError(f"shape mismatch: up has {outputs} outputs and down has {inputs} inputs")
    if gate is not None and len({(matrix(m).shape, m.weight.dtype) for m in (gate, up)}) > 1:
        raise ValueError("gate and up must have one shape and one dtype")


def check_dtype(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in DTYPES:
        raise TypeError(f"the dtype of {name} is {tensor.dtype}, not float32, float16 or bfloat16")


def altered(modules: Iterable[nn.Module | None], but_for_ours: bool = False) -> bool:
    """Whether a call to one of these does more than run its class's `forward`."""
    for module in modules:
        if module is None:
            continue
        own = module.__dict__
        if own["_forward_hooks"] or own["_forward_pre_hooks"]:
            return True
        if "forward" not in own or forward_from(module) is module:
            continue
        if not but_for_ours or is_replaced(module):
            return True
    return False


def forward_from(module: nn.Module) -> object:
    """The module itself if its class's `forward` runs, or else whose method does, or what else."""
    forward = module.forward
    owner = getattr(forward, "__self__", forward)
    its_own = getattr(forward, "__func__", None) is type(module).forward
    return forward if owner is module and not its_own else owner


def is_replaced(module: nn.Module) -> bool:
    """Whether its `forward` is neither its class's nor one that `sparsify` gave it."""
    source = forward_from(module)
    return source is not module and not type(source).__module__.startswith("squared_relu.")


def traced(x: Tensor) -> bool:
    """Whether something is following PyTorch's operations, and so would miss a kernel's."""
    if is_dynamo_compiling():  # `torch.compile` is given our operators
        # In torch 2.11, `is_exporting()` is true under any compiling.
        return torch.compiler._is_exporting_flag or _are_functorch_transforms_active()
    return bool(
        is_exporting()
        or type(x) not in PLAIN  # torch.fx
        or x.is_nested
        or is_in_torch_dispatch_mode()  # make_fx, and counters of operations
        or _get_tracing_state()  # torch.jit.trace
        or _are_functorch_transforms_active()  # vmap
        or forward_ad._current_level >= 0
    )
