"""The output matrix, with a screen that proves most tokens cannot be among the likeliest."""

import numpy as np
from numpy import float32, ndarray
from torch import nn

from ..kernels.cpu import threads
from .products import bounds, chosen_rows, linear
from .weights import Matrix, Store, bias_of, screen_of


class Vocabulary:
    def __init__(self, head: nn.Linear, store: Store, cap: float | None = None) -> None:
        self.values, self.size, self._cap = store.table(head.weight), len(head.weight), cap
        self.screen = screen_of(head.weight, head.bias) if store.savings.vocabulary else None
        self._whole = Matrix(self.values, np.ones(self.size, float32), bias_of(head))

    def logits(self, x: ndarray) -> ndarray:
        return self._capped(threads.run(linear, self.values.size, x, self._whole))

    def candidates(self, x: ndarray, k: int) -> list[tuple[ndarray, ndarray]]:
        """For each row of `x`, tokens among which are its `k` likeliest, and their logits."""
        if self.screen is None or not 0 < k < self.size // 4:
            return [(np.arange(self.size), row) for row in self.logits(x)]
        found = []
        for row, bound in enumerate(threads.run(bounds, self.values.size, x, self.screen)):
            hopeful = np.argpartition(bound, -k)[-k:] if k > 1 else bound.argmax(keepdims=True)
            floor = chosen_rows(x, self._whole, row, hopeful).min()  # k logits reach this
            tokens = np.flatnonzero(~(bound < floor))  # so no other can be among the best k
            found.append((tokens, self._capped(chosen_rows(x, self._whole, row, tokens))))
        return found

    def _capped(self, logits: ndarray) -> ndarray:
        return self._cap * np.tanh(logits / self._cap) if self._cap else logits
