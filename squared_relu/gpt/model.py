"""A small GPT that reads and writes bytes, with any of the nine feed-forward blocks."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ffn import KINDS, make_ffn
from ..files import InputError

BYTES = 256  # the vocabulary


@dataclass(frozen=True)
class GPTConfig:
    ffn: str = "relu2"
    dim: int = 48  # a multiple of 3 gives gated and ungated blocks exactly equal parameters
    layers: int = 2
    heads: int = 2
    context: int = 32
    conv: bool = False  # Primer's depthwise convolution after Q, K and V
    init_scale: float = 1.0  # up and gate weights start with deviation init_scale / √dim
    hidden: int | None = None  # neurons in each block; by default, enough for 8·dim² weights

    def __post_init__(self) -> None:
        if self.ffn not in KINDS:
            raise InputError(f"unknown kind of block {self.ffn!r}; choose from {', '.join(KINDS)}")
        for name in ("dim", "layers", "heads", "context", "hidden"):
            size = getattr(self, name)
            if name == "hidden" and size is None:
                continue
            if type(size) is not int or size < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {size!r}")
        if self.dim % self.heads:
            raise InputError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")


class CausalConv(nn.Module):
    """Mixes each channel with its own two previous values. It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.tensor([[0.0], [0.0], [1.0]]).repeat(1, channels))

    def forward(self, x: Tensor) -> Tensor:  # (batch, time, channels)
        past = F.pad(x, (0, 0, 2, 0))  # padding on the left alone keeps the future out
        return self.taps[0] * past[:, :-2] + self.taps[1] * past[:, 1:-1] + self.taps[2] * x


class Attention(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.dim, 3 * config.dim, bias=False)
        self.conv = CausalConv(3 * config.dim) if config.conv else nn.Identity()
        self.out = nn.Linear(config.dim, config.dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.conv(self.qkv(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))  # (batch, heads, time, -1)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.dim, bias=False)
        self.attention = Attention(config)
        self.ffn_norm = nn.LayerNorm(config.dim, bias=False)
        self.ffn = make_ffn(config.ffn, config.dim, config.hidden)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.ffn(self.ffn_norm(x))


class GPT(nn.Module):
    """Maps bytes, (batch, time), to logits for each next byte, (batch, time, 256).

    Models with one `seed` start with the same weights outside their feed-forward blocks, so that
    runs can be compared in pairs.
    """

    def __init__(self, config: GPTConfig, seed: int = 0) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(BYTES, config.dim)
        self.position = nn.Embedding(config.context, config.dim)
        # Checkpoints know the layers by the name `blocks`.
        self.blocks = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.dim, bias=False)
        self.head = nn.Linear(config.dim, BYTES, bias=False)
        self._initialise(torch.Generator().manual_seed(seed))

    @property
    def lm_head(self) -> nn.Linear:
        """`head`, by its name in transformers."""
        return self.head

    def _initialise(self, generator: torch.Generator) -> None:
        residual = 1 / math.sqrt(2 * self.config.layers)  # the stream sums 2 outputs per layer
        scale = self.config.init_scale
        gains = {"up": scale, "gate": scale, "down": residual, "out": residual}
        # The blocks draw their numbers last, because their kinds draw different amounts.
        for name, module in sorted(self.named_modules(), key=lambda item: ".ffn" in item[0]):
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=0.3, generator=generator)
            elif isinstance(module, nn.Linear):
                std = gains.get(name.split(".")[-1], 1) / math.sqrt(module.in_features)
                nn.init.normal_(module.weight, std=std, generator=generator)

    def forward(self, tokens: Tensor) -> Tensor:
        time = tokens.shape[1]
        if time > self.config.context:
            raise ValueError(f"{time} bytes do not fit in a context of {self.config.context}")
        x = self.embedding(tokens) + self.position(torch.arange(time, device=tokens.device))
        for layer in self.blocks:
            x = layer(x)
        return self.head(self.norm(x))

    @torch.no_grad()
    def generate(self, prompt: str, length: int, *, temperature: float = 0.8, seed: int = 0) -> str:
        """`prompt` and `length` more bytes. At temperature 0 each is the likeliest one."""
        generator = torch.Generator().manual_seed(seed)
        start = prompt.encode() or b"\n"
        tokens = list(start)
        for _ in range(length):
            recent = torch.tensor([tokens[-self.config.context :]], device=self.head.weight.device)
            logits = self(recent)[0, -1].float().cpu()
            if temperature > 0:
                chances = (logits / temperature).softmax(-1)
                tokens.append(int(torch.multinomial(chances, 1, generator=generator)))
            else:
                tokens.append(int(logits.argmax()))
        return prompt + bytes(tokens[len(start) :]).decode(errors="replace")


@contextlib.contextmanager
def tap(model: nn.Module, projection: str) -> Iterator[list[Tensor]]:
    """Collects what enters each module of this name, such as `"up"` or `"down"`, in call order."""
    seen: list[Tensor] = []

    def look(module: nn.Module, args: tuple[Tensor], kwargs: object) -> None:
        seen.append(args[0])

    vars(look)["only_looks"] = True  # so a fused block stays fused
    with contextlib.ExitStack() as hooks:
        for name, part in model.named_modules():
            if name.endswith(f".{projection}"):
                hooks.enter_context(part.register_forward_pre_hook(look, with_kwargs=True))
        yield seen
