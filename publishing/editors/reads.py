"""What a kernel read in one launch: its picture, and its bytes beside the best possible."""

from typing import Any

import numpy as np

from squared_relu.classroom.labs.pictures import Attempt, draw, sketch

_FOLD = 24  # a vector is drawn in lines of this many values


def describe(attempt: Attempt) -> dict[str, Any] | None:
    """At best, a kernel reads each value once, and none in a row that it should skip."""
    if not attempt.record.launches:
        return None
    rows, picture = [], ""
    for name, tensor in attempt.inputs.items():
        if not isinstance(tensor, np.ndarray):
            continue
        live = attempt.live.get(name, np.ones(len(tensor), bool))
        read = attempt.read(name)
        if tensor.ndim == 2:
            picture += sketch(name, read, live)
        else:
            letters = sketch(name, read[:, None], live).split()[1:]
            lines = ["".join(letters[i : i + _FOLD]) for i in range(0, len(letters), _FOLD)]
            picture += "\n".join([name, *lines]) + "\n\n"
        rows.append(
            {
                "name": name,
                "shape": " × ".join(map(str, tensor.shape)),
                "read": attempt.record.bytes_read(tensor),
                "best": tensor[live].nbytes,
                "whole": tensor.nbytes,
            }
        )
    return {"rows": rows, "picture": draw(picture)}
