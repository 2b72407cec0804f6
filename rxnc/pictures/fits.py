"""Pictures of models against data."""

from __future__ import annotations

from typing import Any

import numpy as np

from rxnc.pictures.canvas import MAX_PANELS, label, left_out, legend, panels, scale_of
from rxnc.runtime.control import Control
from rxnc.runtime.likelihood import Predictions

_MOST_NAMED = 10


def over_data(figure: Any, found: Any, curve: Any, band: Any = None) -> None:
    """A panel for each observable, and a colour for each condition. `found` labels measurements."""
    observables, conditions = np.array(found.observable), np.array(found.condition)
    names = list(dict.fromkeys(found.observable))
    colours = {name: f"C{i % 10}" for i, name in enumerate(dict.fromkeys(found.condition))}
    left_out(figure, len(names), MAX_PANELS, "observables")
    handles = {}
    for name, axes in zip(names, grid := panels(figure, min(len(names), MAX_PANELS)), strict=False):
        finite = found.time[(observables == name) & np.isfinite(found.time)]
        # A steady state stands a little after the last time.
        rest = 1.1 * finite.max(initial=0) or 1.0
        mine = np.flatnonzero(observables == name)
        for condition in dict.fromkeys(conditions[mine].tolist()):
            rows = mine[conditions[mine] == condition]
            rows, colour = rows[np.argsort(found.time[rows], kind="stable")], colours[condition]
            time = np.minimum(found.time[rows], rest)
            # Rows at one time with different predictions lie on no one curve.
            is_curve = (
                len(np.unique(time)) > 1 and not np.diff(curve[rows])[np.diff(time) == 0].any()
            )
            axes.plot(time, curve[rows], "-" if is_curve else "_", color=colour, lw=1, ms=10)
            if band is not None and is_curve:
                axes.fill_between(time, *band[:, rows], color=colour, alpha=0.2, lw=0)
            elif band is not None:
                axes.vlines(time, *band[:, rows], color=colour, alpha=0.2, lw=4)
            (handles[condition],) = axes.plot(time, found.measured[rows], ".", color=colour, ms=3.5)
        has_rest = len(finite) < np.count_nonzero(observables == name)
        axes.set(xlabel="time, then steady state" if has_rest else "time", ylabel=label(name))
        axes.set_yscale(scale_of(np.append(found.measured, curve)[np.tile(observables == name, 2)]))
    if 1 < len(colours) <= _MOST_NAMED:
        legend(grid[-1], list(handles.values()), list(handles))


def _with_residuals(figure: Any, found: Predictions, further: int) -> list[Any]:
    """The data above, and below a row of residuals and of `further` panels."""
    count = min(len(set(found.observable)), MAX_PANELS)
    rows = -(-count // min(6, int(np.ceil(np.sqrt(1.3 * count)))))
    figure.set_size_inches(8 if count < 7 else 14, 2.1 * rows + 3.6)
    above, below = figure.subfigures(2, 1, height_ratios=[2.1 * rows + 0.6, 2.6])
    over_data(above, found, found.predicted[0])
    residuals, *others = panels(below, 1 + further)
    _, observable = np.unique(found.observable, return_inverse=True)
    residuals.scatter(
        range(len(observable)), found.residuals[0], 6, [f"C{i % 10}" for i in observable]
    )
    residuals.axhspan(-2, 2, color="0.9", zorder=0)
    residuals.set(xlabel="measurement, coloured by observable", ylabel="residual, in noise sds")
    return others


def evaluate(result: Any, figure: Any) -> None:
    if not result.rows.axes:
        _with_residuals(figure, result.likelihood.predict(result.points, Control(result.seed)), 0)
        return
    (axes,), (name, values) = panels(figure, 1), next(iter(result.rows.columns().items()))
    axes.plot(values, result.nllh, ".")
    axes.set(xlabel=label(name), xscale=scale_of(values), ylabel="negative log-likelihood")


def fit(result: Any, figure: Any) -> None:
    (waterfall,) = _with_residuals(figure, result.predictions, 1)
    values = result.start_values[np.isfinite(result.start_values)]
    waterfall.plot(np.arange(1, len(values) + 1), values - values[:1], ".-", lw=0.5)
    waterfall.set_yscale("symlog", linthresh=1)
    waterfall.set(xlabel="start, best first", ylabel="objective above the best")
    waterfall.set_ylim(-0.05, max(2 * np.ptp(values), 1))


def profile(result: Any, figure: Any) -> None:
    for (name, curve), axes in zip(
        result.profiles.items(), panels(figure, len(result.profiles), most_columns=10), strict=True
    ):
        axes.plot(curve["values"], curve["rise"], ".-", ms=3, lw=1)
        axes.axhline(result.threshold, color="C3", ls="--", lw=1)
        axes.set(
            xlabel=label(name), xscale=scale_of(curve["values"]), ylim=(-0.1, 2 * result.threshold)
        )
    figure.supylabel(f"rise in nllh; dashed at {result.confidence:.3g} confidence", fontsize=9)
