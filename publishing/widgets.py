"""The site has no Python behind it, so in place of a panel it shows the run that the panel made."""

from typing import Any

_VIEW = "application/vnd.jupyter.widget-view+json"
_NOTE = (
    "<p><em>In Jupyter, this panel has controls, and runs with the settings that you choose. "
    "Here it shows one run, made when the book was built.</em></p>"
)


def replace_widgets(cell: Any, states: dict[str, Any]) -> None:
    """Replace each widget in a cell's outputs by what its `Output` widgets hold.

    `states` has the state of each widget, by its id. An error that a widget caught, or that came
    from drawing a plot, did not stop the cell, so it is raised here.
    """
    if cell.cell_type != "code":
        return
    shown = []
    for output in cell.outputs:
        view = output.get("data", {}).get(_VIEW)
        if view and (held := _held_by(view["model_id"], states)):
            shown.append({**output, "data": {"text/html": _NOTE}})
            shown += held
        else:
            shown.append(output)
    cell.outputs = shown
    expected = "raises-exception" in cell.metadata.get("tags", [])
    for output in shown:
        if output["output_type"] == "error" and not expected:
            raise RuntimeError(f"an output holds {output['ename']}: {output['evalue']}")


def _held_by(model_id: str, states: dict[str, Any]) -> list[Any]:
    state = states[model_id]
    held = list(state.get("outputs", []))
    for child in state.get("children", []):
        held += _held_by(child.removeprefix("IPY_MODEL_"), states)
    return held
