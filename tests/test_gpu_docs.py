"""What the README and the benchmarks page say about a GPU is what its record says."""

from squared_relu.bench import Comparison, cuda
from squared_relu.kernels import choose
from squared_relu.records import recorded
from tests.test_docs import page, row

RECORD = recorded("bench-cuda")
GRAPH, EAGER = (
    [Comparison.from_json(entry) for entry in RECORD["results"][mode]["cases"]]
    for mode in ("graph", "eager")
)


def table():
    rows = []
    for graph, eager in zip(GRAPH, EAGER, strict=True):
        if graph.dim == 4096:
            masked = graph.timings.get("masked")
            rows.append(
                row(
                    graph.part.capitalize() + ", auto" * (graph.kernel == "auto"),
                    graph.dtype,
                    str(graph.tokens),
                    f"{graph.zeros:.0%}",
                    f"{graph.limit:.2f}×",
                    f"{graph.timings[graph.kernel].median * 1e6:.1f}",
                    f"{graph.speedup:.2f}×",
                    f"{graph.speedup / graph.ratios('masked').median:.2f}×" if masked else "",
                    f"{eager.speedup:.2f}×",
                )
            )
    return "\n".join(rows) + "\n\n"


def phrases():
    hardware, versions, sizes = RECORD["hardware"], RECORD["versions"], RECORD["results"]
    apart = max(
        max(abs(ratio / case.speedup - 1) for ratio in case.ratios(case.baseline).rounds)
        for case in GRAPH + EAGER
        if case.dim == 4096
    )
    return [
        f"{hardware['gpu']}, with torch {versions['torch']} and Triton {versions['triton']}",
        f"No round was more than {apart:.0%} from its row's figure",
        *(
            f"the down kernel wins from {sizes[mode]['break_even_bytes'] / 1e6:.0f} MB of weights, "
            f"and the block from {sizes[mode]['block_break_even_bytes'] / 1e6:.0f} MB"
            for mode in ("eager", "graph")
        ),
    ]


def headline():
    return f"{GRAPH[0].speedup:.1f}× cuBLAS in a CUDA graph, and {EAGER[0].speedup:.1f}× in an"


def test_the_pages_match_the_record():
    text = page("book/benchmarks.md")
    assert table() in text
    for entry in cuda.model_rows(RECORD["results"]["model"]):
        assert row(*entry.values()) in text
    for phrase in phrases():
        assert phrase in " ".join(text.split())
    assert headline() in " ".join(page("README.md").split())


def test_auto_takes_the_kernel_only_where_it_was_found_to_pay():
    """In a graph, always. In an eager loop, its size is within twice that of breaking even."""
    for case in GRAPH:
        if round(case.zeros, 1) == 0.9 and case.tokens <= choose.FEW_TOKENS:
            assert case.speedup > 1, case
    assert 0.5 <= choose.CUDA_MIN_BYTES / RECORD["results"]["eager"]["break_even_bytes"] <= 2
