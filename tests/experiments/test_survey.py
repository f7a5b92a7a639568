from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from squared_relu import pretrained
from squared_relu.experiments import survey
from tests.tiny_models import letters, tiny


def test_t5_is_asked_to_put_back_exactly_what_was_blanked_out():
    sentinel = {"<extra_id_0>": 50, "<extra_id_1>": 51}
    tokenizer = Mock(return_value=SimpleNamespace(input_ids=[*range(40), 49]))
    tokenizer.convert_tokens_to_ids = sentinel.get
    model, task = tiny("t5"), {}
    model.register_forward_pre_hook(lambda _, args, kwargs: task.update(kwargs), with_kwargs=True)
    survey.count_zeros(model, tokenizer)
    assert task["labels"].tolist() == [[50, 17, 18, 19, 51, 37, 38, 39, 49]]
    assert task["input_ids"].tolist() == [[*range(17), 50, *range(20, 37), 51, 49]]


def test_a_threshold_drops_its_share_and_leaves_the_model_as_it_was(monkeypatch):
    for module, name in (pretrained, "SAMPLE"), (survey, "PASSAGE"):  # a letter for each word
        words = getattr(module, name).split()[:60]
        monkeypatch.setattr(module, name, " ".join(chr(96 + len(word)) for word in words))
    model = tiny("gpt2")
    cuts = survey.price_thresholds(model, letters())["cuts"]
    assert [cut["zeros"] for cut in cuts] == pytest.approx(survey.SHARES, abs=0.03)
    tokens = letters().encode(survey.PASSAGE, return_tensors="pt")
    assert cuts[0]["loss"] == pytest.approx(model(tokens, labels=tokens).loss.item())
    assert cuts[0]["agreement"] == 1 > cuts[-1]["agreement"]
    assert max(survey.count_zeros(model, letters(), survey.PASSAGE).values()) == 0
