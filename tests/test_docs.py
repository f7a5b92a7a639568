"""The pages with no kernel: their examples run, and the README's figures and links are right."""

import re
from pathlib import Path
from statistics import median

import numpy as np
import pytest
import torch

from squared_relu.bench import Comparison
from squared_relu.experiments.divergence import MATCH
from squared_relu.gpt import GPT, GPTConfig
from squared_relu.records import recorded

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / name).read_text("utf-8")


def test_the_practical_page_runs(capsys):
    text = page("book/use.md")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert "fused" in capsys.readouterr().out
    assert f"output by {MATCH:.3f} in" in text


def example(mark):
    blocks = re.findall(r"```py\n(.*?)```", page("book/use.md"), re.DOTALL)
    return next(block for block in blocks if mark in block)


def test_a_checkpoint_with_nanogpts_names_reaches_the_decoder(tmp_path, monkeypatch):
    """Once its output matrix is its embedding, the book's GPT computes what nanoGPT does."""
    pytest.importorskip("transformers")
    model = GPT(GPTConfig(dim=24, context=16), seed=1)
    model.embedding.weight = model.head.weight
    theirs = {"embedding": "transformer.wte", "position": "transformer.wpe", "head": "lm_head"}
    theirs |= {"blocks": "transformer.h", "norm": "transformer.ln_f"}
    theirs |= {"attention_norm": "ln_1", "attention": "attn", "qkv": "c_attn", "out": "c_proj"}
    theirs |= {"ffn_norm": "ln_2", "ffn": "mlp", "up": "c_fc", "down": "c_proj"}
    weights = {
        ".".join(["_orig_mod", *(theirs.get(part, part) for part in name.split("."))]): weight
        for name, weight in model.state_dict().items()
    }
    args = {"vocab_size": 256, "n_embd": 24, "n_layer": 2, "n_head": 2, "block_size": 16}
    monkeypatch.chdir(tmp_path)
    Path("out-shakespeare-char").mkdir()
    torch.save({"model": weights, "model_args": args}, "out-shakespeare-char/ckpt.pt")
    exec(example("GPT2Config"), names := {})
    ids = names["decoder"].generate(torch.tensor([[7]]), 15)
    assert torch.equal(ids[:, 1:], model(ids[:, :-1]).argmax(-1))
    torch.testing.assert_close(names["twin"](ids).logits, model(ids), atol=1e-4, rtol=1e-4)


@pytest.mark.pretrained
@pytest.mark.usefixtures("t5_small")
def test_the_decoders_example_runs(capsys):
    exec(example("t5-small"), {})
    assert "Fähre" in capsys.readouterr().out


def test_the_readme_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", page("README.md"), re.DOTALL)[1], names)
    assert names["fast"].screen


def test_the_readmes_speedups_are_the_records_in_order():
    names = "bench-cpu", "translation", "decoding", "wide", "bench-cuda"
    cpu, t5, decoder, wide, gpu = (recorded(name)["results"] for name in names)
    expected = [Comparison.from_json(case).speedup for case in (cpu[0], t5["screened_blocks"])]
    seconds = decoder["t5"]["seconds_per_token"]
    for peer in "CTranslate2 float32", "16-bit storage":
        expected.append(median(np.divide(seconds[peer], seconds["screened blocks"])))
    for ours, peer in (
        ("exact", "llama.cpp BF16"),
        ("exact", "exact, no skipping"),
        ("int8", "llama.cpp Q4_0"),
    ):
        expected.append(median(np.divide(wide["decoding"][peer], wide["decoding"][ours])))
    expected.append(Comparison.from_json(gpu["graph"]["cases"][0]).speedup)
    assert re.findall(r"([\d.]+)×", page("README.md")) == [f"{gain:.1f}" for gain in expected]


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_no_link_is_dead_in_a_page_that_the_site_leaves_out(name):
    for file, anchor in re.findall(r"\]\(([^\s():#]*)#?([\w-]*)\)", page(name)):
        assert (ROOT / file).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", page(file or name).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
