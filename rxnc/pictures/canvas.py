"""What all pictures share: panels, labels that stay text, and scales."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_PANELS = 36
_LONGEST_LABEL, _LOGARITHMIC_SPAN = 40, 50


def literal(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def label(name: str) -> str:
    return literal(name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…")


def panels(
    figure: Any, count: int, *, most_columns: int = 6, height: float = 2.0, **sharing: Any
) -> list[Any]:
    """A grid of axes, with a whole figure sized to suit."""
    columns = min(most_columns, math.ceil(math.sqrt(1.3 * count)), count)
    rows = math.ceil(count / columns)
    if count > 1 and figure is figure.figure:
        figure.set_size_inches(max(7.5, 2.5 * columns), max(3.4, height * rows + 0.8))
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return grid[:count]


def scale_of(values: Any) -> str:
    """Logarithmic for positive values that span orders of magnitude and crowd at the low end."""
    finite = np.asarray(values, float)[np.isfinite(np.asarray(values, float))]
    if not finite.size or finite.min() <= 0:
        return "linear"
    is_wide = finite.max() > _LOGARITHMIC_SPAN * finite.min()
    return "log" if is_wide and np.median(finite) < finite.max() / 4 else "linear"


def mark_short_logarithmic_axes(figure: Any) -> None:
    """Within a decade or so, Matplotlib labels the minor ticks too, and they run together."""
    from matplotlib import ticker

    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        lo, hi = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and hi < _LOGARITHMIC_SPAN * lo:
            is_narrow = hi < 5 * lo
            axis.set_major_locator(
                ticker.MaxNLocator(4) if is_narrow else ticker.LogLocator(subs=(1, 2, 5))
            )
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(ticker.NullFormatter())


def legend(axes: Any, handles: Sequence[Any], names: Sequence[str]) -> None:
    """With handles given, a name that starts with an underscore is not left out."""
    axes.legend(
        handles,
        map(label, names),
        fontsize=8,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )


def named_rows(axes: Any, names: Sequence[str]) -> Any:
    """Puts names down the vertical axis, and gives their places."""
    places = np.arange(len(names))
    axes.set_yticks(places, map(label, names), fontsize=8 if len(names) < 40 else 6.5)
    axes.set_ylim(len(names) - 0.5, -0.5)
    return places


def left_out(figure: Any, total: int, shown: int, what: str) -> None:
    if total > shown:
        figure.supxlabel(f"the first {shown} of {total:,} {what}", fontsize=8)
