"""How the stored files were written. `write("stored.zip")` ran under commit 7ae00d8. For
`pickles.zip`, `write_models` ran under commit d8f82d2, beside that archive's checkpoint.
"""

import contextlib
import csv
import shutil
import tempfile
from pathlib import Path

import torch
from torch import nn

from squared_relu import SparseFFN, SquaredReLUFFN, sparsify
from squared_relu.cli import main


class OPTDecoderLayer(nn.Module):
    """Calls its parts in turn, as OPT does. The real one's pickle would need one transformers."""

    def __init__(self):
        super().__init__()
        self.fc1, self.activation_fn, self.fc2 = nn.Linear(8, 20), nn.ReLU(), nn.Linear(20, 8)

    def forward(self, x):
        return x + self.fc2(self.activation_fn(self.fc1(x)))


@torch.no_grad()
def write_models():
    from squared_relu.experiments import checkpoint

    torch.manual_seed(0)
    x, tokens = torch.randn(1, 1, 8), torch.tensor([list(b"def f():")])
    models = {
        "dense": (SquaredReLUFFN(8, 20), x),
        "block": (SparseFFN.from_dense(SquaredReLUFFN(8, 20)), x),
        "screened": (sparsify(nn.Sequential(SquaredReLUFFN(8, 20)), screen=True), x),
        "inline": (sparsify(nn.Sequential(OPTDecoderLayer())), x),
        "inline-screened": (sparsify(nn.Sequential(OPTDecoderLayer()), screen=True), x),
        "gpt": (checkpoint.load("run/model.safetensors"), tokens),
        "gpt-converted": (sparsify(checkpoint.load("run/model.safetensors")), tokens),
    }
    for name, (model, x) in models.items():
        saved = {"x": x, "y": model(x), "keys": list(model.state_dict()), "model": model}
        torch.save(saved, f"{name}.pt")


def write_grades():
    main(["labs", "class/solved", "--seed", "7", "--solutions"])
    main(["labs", "class/blank", "--seed", "7"])
    main(["grade", "class", "--out", "grades"])
    with Path("grades/written.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for mark, row in enumerate(row for row in rows if row["student"] == "solved"):
        row.update(mark=str(mark + 2.5), comment=f"Très bien, {row['lab']}")
    with Path("grades/written.csv").open("w", encoding="utf-8-sig", newline="") as file:
        sheet = csv.DictWriter(file, rows[0])
        sheet.writeheader()
        sheet.writerows(rows)
    main(["grade", "class", "--out", "grades"])


def write(path):
    archive = Path(path).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(["train", "--out", "run", "--steps", "5", "--dim", "8", "--context", "8", "--conv"])
        write_models()
        write_grades()
        shutil.make_archive(str(archive), "zip")
