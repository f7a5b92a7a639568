"""The finished pieces of a conversion, each in a file named after everything that it depends on."""

import contextlib
import hashlib
from collections.abc import Callable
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
    """The pieces of one `model`: its settings and its weights. With no `folder`, none is kept."""

    def __init__(self, folder: Path | None = None, *model: object) -> None:
        self.folder = folder
        self.model = digest(FORMAT, METHOD, *model)
        self.reused = 0

    def piece(
        self, compute: Callable[[], list[Tensor]], name: str, *inputs: object
    ) -> list[Tensor]:
        """What `compute()` returns, or what it returned before for the same `inputs`."""
        if not self.folder:
            return compute()
        path = self.folder / f"{name}-{digest(self.model, *inputs)}.piece"
        with contextlib.suppress(OSError, safetensors.SafetensorError):  # missing, or damaged
            found = safetensors.torch.load(path.read_bytes())
            self.reused += 1
            return [found[str(number)] for number in range(len(found))]
        made = compute()
        named = {str(number): tensor.cpu().contiguous() for number, tensor in enumerate(made)}
        write_atomically(path, safetensors.torch.save(named, FORMAT))
        return made

    def clear(self) -> None:
        """Delete the pieces, and their folder if it holds nothing else."""
        if self.folder:
            for path in self.folder.glob(f"*-{'[0-9a-f]' * 24}.piece"):
                path.unlink()
            with contextlib.suppress(OSError):
                self.folder.rmdir()
