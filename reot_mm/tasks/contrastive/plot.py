"""Two-dimensional embeddings and their targets on the circle."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from reot_mm.errors import BadValue
from reot_mm.files import write_figure

NAMED_CLASSES = 20


def draw_circle(
    embeddings: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray | None,
    names: Sequence[str] | None,
    path: Path,
) -> None:
    """Each class has a ring of its own, so that classes at one angle do not hide each other."""
    if embeddings.shape[1] != 2:
        raise BadValue(
            f"The plot needs 2 dimensions, got {embeddings.shape[1]}. Set neck.out_channels=2."
        )
    figure = Figure(figsize=(7.5, 6), layout="constrained")
    axes = figure.subplots(subplot_kw={"aspect": "equal", "xticks": [], "yticks": []})
    classes = np.unique(labels)
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    marks = []
    for place, label in enumerate(classes):
        colour, radius = palette(place % palette.N), 1 - 0.4 * place / len(classes)
        axes.add_patch(Circle((0, 0), radius, fill=False, color=colour, alpha=0.2))
        x, y = radius * embeddings[labels == label].T
        marks.append(axes.scatter(x, y, s=6, color=colour))
        if targets is not None:
            x, y = 1.1 * targets[label]
            axes.scatter(x, y, s=220, marker="*", color=colour, edgecolor="black")
    if names and len(classes) <= NAMED_CLASSES:
        legend = figure.legend(
            marks, [f" {names[each]}" for each in classes], loc="outside right center"
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes.set_title(
        "Embeddings, a ring a class" + ("" if targets is None else ", and targets (stars)")
    )
    write_figure(path, figure, dpi=120)
