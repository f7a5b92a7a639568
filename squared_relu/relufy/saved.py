"""The finished pieces of a conversion, each in a file named after everything that it depends on."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ..files import write_atomically

FORMAT = {"format": "squared-relu relufy piece", "version": "1"}
METHOD = "0.1.0"  # the release in which the fit last changed


def digest(*things: object) -> str:
    sums = hashlib.sha256()
    for thing in things:
        if isinstance(thing, Tensor):
            sums.update(thing.contiguous().numpy(force=True).data)
        else:
            sums.update(repr(thing).encode())
    return sums.hexdigest()[:24]


class Saved:
    """The pieces that belong to one `model`, which is given as its settings and its weights."""

    def __init__(self, folder: Path, *model: object) -> None:
        self.folder = folder
        self.model = digest(FORMAT, METHOD, *model)
        self.reused = 0

    def piece(
        self, compute: Callable[[], list[Tensor]], name: str, *inputs: object
    ) -> list[Tensor]:
        """What `compute()` returns, or what it returned before for the same `inputs`."""
        path = self.folder / f"{name}-{digest(self.model, *inputs)}.piece"
        with suppress(OSError, safetensors.SafetensorError):  # missing, or damaged
            found = safetensors.torch.load(path.read_bytes())
            self.reused += 1
            return [found[str(number)] for number in range(len(found))]
        made = compute()
        named = {str(number): tensor.cpu().contiguous() for number, tensor in enumerate(made)}
        write_atomically(path, safetensors.torch.save(named, FORMAT))
        return made

    def clear(self) -> None:
        """Delete the pieces, and their folder if it holds nothing else."""
        for path in self.folder.glob(f"*-{'[0-9a-f]' * 24}.piece"):
            path.unlink()
        with suppress(OSError):
            self.folder.rmdir()
