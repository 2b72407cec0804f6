"""Pictures of optimisations and sensitivities."""

from __future__ import annotations

from typing import Any

import numpy as np

from rxnc.pictures.canvas import MAX_PANELS, label, left_out, named_rows, panels, scale_of

# The indices that methods give, each with the key of its interval and its name on the picture.
_INDICES = {
    "first": ("first_interval", "first-order index"),
    "total": ("total_interval", "total index"),
    "elasticity": (None, "elasticity: relative change for relative change"),
    "derivative": ("interval", "derivative"),
    "statistic": ("interval", "Kolmogorov-Smirnov distance"),
}


def maximize(result: Any, figure: Any) -> None:
    history, names = result.history, list(result.history["parameters"])[: MAX_PANELS - 1]
    left_out(figure, len(history["parameters"]), len(names), "parameters")
    progress, *others = panels(figure, 1 + len(names))
    order = np.arange(len(history["estimate"]))
    colours = np.where(np.asarray(history["feasible"], bool), "C0", "0.7")
    progress.scatter(order, history["estimate"], 5, colours)
    progress.axhline(result.estimate, color="C3", lw=1)
    progress.set(xlabel="point tried", ylabel="estimate")
    for name, axes in zip(names, others, strict=True):
        axes.scatter(order, history["parameters"][name], 5, colours)
        axes.set(
            xlabel="point tried", ylabel=label(name), yscale=scale_of(history["parameters"][name])
        )
        if result.parameters:
            axes.axhline(result.parameters[name], color="C3", lw=1)
    figure.supylabel("red: the winner; grey: not feasible", fontsize=9)


minimize = maximize


def sensitivity(result: Any, figure: Any) -> None:
    ranked = sorted(result.indices.items(), key=lambda item: item[1]["rank"])
    keys = [key for key in _INDICES if key in ranked[0][1]]
    grid = panels(figure, len(keys))
    figure.set_size_inches(7.5, 1.4 + (0.24 if len(ranked) < 40 else 0.13) * len(ranked))
    for key, axes in zip(keys, grid, strict=True):
        places, (interval, title) = named_rows(axes, [name for name, _ in ranked]), _INDICES[key]
        axes.barh(places, [row[key] for _, row in ranked], color="C0", alpha=0.6)
        if interval in ranked[0][1]:
            axes.hlines(places, *np.array([row[interval] for _, row in ranked], float).T, color="k")
        axes.axvline(0, color="k", lw=0.5)
        axes.set_xlabel(title)
