"""The decoder on a synthetic model of AFM-4.5B's width, beside transformers and llama.cpp."""

import gc
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from copy import deepcopy
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing import get_context
from typing import TYPE_CHECKING, SupportsInt, TypeVar

import psutil
import torch
from torch import Tensor

from ..bench.decoding import DENSE
from ..bench.suite import ARCEE
from ..bench.timing import race
from ..decoder import Decoder
from .runner import Job, Results

if TYPE_CHECKING:
    from transformers import PreTrainedModel

SHAPE = ARCEE
PROMPT = 256
MOST_TOKENS = 1024  # more than any engine decodes while it is timed
COMPARED = 16  # tokens

T = TypeVar("T")
Engine = Callable[[Tensor], Iterator[SupportsInt]]  # from a prompt to its greedy tokens


def run(job: Job) -> Results:
    return job.piece(_time_engines) | {"memory": job.grid(_in_new_process, ("exact", "int8"))}


def _time_engines() -> Results:
    """The seconds of a prompt and of each token after it, by round, and the first tokens."""
    from ..bench.wide import wide_model

    model = wide_model("cpu", SHAPE)
    prompt = _prompt(model, PROMPT)
    found: Results = {"shape": SHAPE, "prompt_tokens": PROMPT}
    found["float32_tokens"] = _first(_transformers(deepcopy(model).float(), prompt))
    decoders = {
        "exact": Decoder(model),
        "exact, no skipping": Decoder.with_savings(model, DENSE),
        "int8": Decoder(model, weights="int8"),
    }
    engines: dict[str, Engine] = {"transformers": partial(_transformers, model)}
    for name, decoder in decoders.items():
        engines[name] = partial(decoder.stream, max_new_tokens=MOST_TOKENS)
    if find_spec("llama_cpp") and find_spec("gguf"):
        from ..bench.llama_cpp import FORMATS, LlamaCpp

        found["llama-cpp-python"] = version("llama-cpp-python")
        engines |= {f"llama.cpp {kind}": LlamaCpp(model, kind).stream for kind in FORMATS}

    next(generation := decoders["exact"].stream(prompt))
    found["zeros"] = generation.zeros
    streams = {name: engine(prompt) for name, engine in engines.items()}
    found["tokens"] = {name: _first(stream) for name, stream in streams.items()}
    steps = {name: partial(next, stream) for name, stream in streams.items()}
    found["decoding"] = race(steps, rounds=9, seconds=0.2)
    prompts = {name: partial(_read, engine, prompt) for name, engine in engines.items()}
    found["prompt"] = race(prompts, rounds=7, seconds=0, warm_up=False)
    return found


def _prompt(model: "PreTrainedModel", length: int) -> Tensor:
    seeded = torch.Generator().manual_seed(0)
    return torch.randint(model.config.vocab_size, (1, length), generator=seeded)


def _first(stream: Iterator[SupportsInt]) -> list[int]:
    return [int(next(stream)) for _ in range(COMPARED)]


def _read(engine: Engine, prompt: Tensor, _: int = 0) -> None:
    next(engine(prompt))


@torch.inference_mode()
def _transformers(model: "PreTrainedModel", ids: Tensor) -> Iterator[Tensor]:
    cache = None
    while True:
        output = model(ids, None, None, cache, logits_to_keep=1)  # versions name it differently
        cache = output.past_key_values
        ids = output.logits.argmax(dim=-1)
        yield ids


def _in_new_process(weights: str) -> Results:
    """There, no memory that was freed earlier can hide what is needed now."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_memory, weights, SHAPE, PROMPT).result()


def _memory(weights: str, shape: tuple[int, int], length: int) -> Results:
    """The most resident bytes while a decoder is built, and then while it alone reads prompts."""
    from ..bench.wide import wide_model

    model = wide_model("cpu", shape)
    prompts = _prompt(model, length), _prompt(model, 10 * length)
    decoder, building = _with_peak(partial(Decoder, model, weights=weights))
    del model
    gc.collect()
    decoder.generate(prompts[0], 1)  # to compile
    found = []
    for prompt in prompts:
        start = time.perf_counter()
        _, peak = _with_peak(partial(decoder.generate, prompt, 1))
        seconds = time.perf_counter() - start
        found.append({"tokens": prompt.shape[1], "peak": peak, "seconds": seconds})
    return {"building": building, "prompts": found}


def _with_peak(work: Callable[[], T]) -> tuple[T, int]:
    process = psutil.Process()
    peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work)
        while not wait([result], timeout=0.01).done:
            peak = max(peak, process.memory_info().rss)
    return result.result(), peak
