"""Chapter 2's live figure: a product rebuilt from squares."""

from .kit.live import LiveFigure


def gate_figure() -> LiveFigure:
    return LiveFigure(
        "gate",
        title="A product, rebuilt from squares",
        caption="Red is above zero and blue is below. Each ReLU² unit is flat on half of the plane "
        "and curves away on the other half. Two units bend the sheet up and two bend it down, "
        "until it fills the wire frame. Drag A and B, or move them with the arrow keys.",
        alt="A contour map of the product of two projections, with handles for the vectors A and "
        "B. The product is a saddle. Beside it, the sum of one to four ReLU² units is drawn in "
        "three dimensions inside a wire frame of the saddle, and below, each unit is shown alone.",
    )
