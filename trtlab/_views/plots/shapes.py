"""The map of sizes that pass and fail."""

from matplotlib.axes import Axes

from trtlab._shapes.report import ShapeReport
from trtlab._views.plots.style import BLUE, RED, label, legend, tidy


def points(ax: Axes, result: ShapeReport) -> None:
    """Two axes make a plane. Any other number gets a row each, scaled to its own range."""
    tried = [point for point in result.points if not point.data]
    spans = {axis: sorted({point.sizes[axis] for point in tried}) for axis in (tried[0].sizes if tried else ())}
    axes = [axis for axis, sizes in spans.items() if len(sizes) > 1]
    for passed, colour, marker, text in ((True, BLUE, "o", "passes"), (False, RED, "x", "fails")):
        group = [point.sizes for point in tried if point.passed is passed]
        if len(axes) == 2:
            places = [(float(sizes[axes[0]]), float(sizes[axes[1]])) for sizes in group]
        else:
            places = [
                (_place(sizes[axis], spans[axis], len(axes)), row + 0.12 * (-1) ** passed)
                for sizes in group
                for row, axis in enumerate(axes)
            ]
        if places:
            ax.scatter([x for x, _ in places], [y for _, y in places], s=20, color=colour, marker=marker, label=text)
    title = f"Sizes that were tried ({tried[0].evidence})" if tried else "No size was tried"
    if len(axes) == 2:
        tidy(ax, title, label(axes[0]), label(axes[1]))
        ax.locator_params(integer=True)
    else:
        ax.set_yticks(range(len(axes)), [f"{label(axis, 24)}\n{spans[axis][0]} to {spans[axis][-1]}" for axis in axes])
        ax.set_ylim(len(axes) - 0.5 if axes else 0.5, -0.5)
        ax.locator_params(axis="x", integer=len(axes) == 1)
        tidy(ax, title, label(axes[0]) if len(axes) == 1 else "place in the axis's range")
    legend(ax)


def _place(size: int, sizes: list[int], axes: int) -> float:
    return size if axes == 1 else (size - sizes[0]) / (sizes[-1] - sizes[0])
