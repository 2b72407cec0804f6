"""Pictures of posteriors."""

from __future__ import annotations

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from rxnc.pictures.canvas import MAX_PANELS, label, named_rows
from rxnc.pictures.fits import over_data
from rxnc.runtime.abi import InputError

_PAIRED, _TRACED, _POINTS, _FOREST_ROWS = 5, 4, 1500, 55
_PREDICTED = 500


def _scales(result: Any) -> dict[str, str]:
    is_wide = (x.min() > 0 and x.max() > 10 * x.min() for x in result.draws.values())
    return {
        name: "log" if wide else "linear" for name, wide in zip(result.draws, is_wide, strict=True)
    }


def _traces(result: Any, figure: Any, names: list[str]) -> None:
    scales = _scales(result)
    grid = figure.subplots(len(names), 1, squeeze=False, sharex=True)[:, 0]
    for name, axes in zip(names, grid, strict=True):
        every = max(result.draws_per_chain // 400, 1)
        axes.plot(
            np.arange(result.draws_per_chain)[::every],
            result.draws[name][:16, ::every].T,
            lw=0.4,
            alpha=0.7,
        )
        axes.set(ylabel=label(name), yscale=scales[name])
        axes.set_title(f"R-hat {result.summary[name]['rhat']:.3f}", fontsize=8, loc="right")
        axes.tick_params(labelsize=7, which="both")
    grid[-1].set_xlabel("draw")


def _pairs(result: Any, figure: Any, names: list[str]) -> None:
    scales, grid = _scales(result), figure.subplots(len(names), len(names), squeeze=False)
    pooled = {name: result.draws[name].ravel() for name in names}
    every = max(len(pooled[names[0]]) // _POINTS, 1)
    for (row, column), axes in np.ndenumerate(grid):
        across, up = names[column], names[row]
        if column > row:
            axes.remove()
            continue
        if column == row:
            x = pooled[across]
            spaced = np.geomspace if scales[across] == "log" else np.linspace
            axes.hist(x, spaced(x.min(), x.max(), 30) if np.ptp(x) else 1)
            axes.set_yticks([])
        else:
            axes.plot(pooled[across][::every], pooled[up][::every], ".", ms=1.5, alpha=0.35)
            axes.set(yscale=scales[up], ylabel=label(up) if not column else None)
        axes.set(xscale=scales[across], xlabel=label(across) if row == len(names) - 1 else None)
        axes.tick_params(
            labelsize=7, which="both", labelbottom=row == len(names) - 1, labelleft=not column
        )


def _forest(result: Any, figure: Any) -> None:
    """Each interval within its prior, so that parameters of any size can share an axis."""
    names, space = list(result.draws), result.space
    columns = np.array_split(np.arange(len(names)), -(-len(names) // _FOREST_ROWS))
    for members, axes in zip(
        columns, figure.subplots(1, len(columns), squeeze=False)[0], strict=True
    ):
        for place, i in zip(named_rows(axes, [names[i] for i in members]), members, strict=True):
            marks = np.array([result.summary[names[i]][key] for key in ("q05", "median", "q95")])
            if space.priors[i].is_proper:
                lo, middle, hi = space.priors[i].cdf(marks)
                colour = "0.6" if names[i] in result.uninformed else "C0"
                axes.plot([lo, hi], [place, place], color=colour)
                axes.plot(middle, place, ".", color=colour, ms=4)
        axes.set(xlim=(0, 1), xlabel="90% interval, as prior quantiles")


def _predictions(bands: Any, figure: Any) -> None:
    flat = [(dataset, name, band) for dataset in bands for name, band in bands[dataset].items()]
    found = SimpleNamespace(
        condition=[condition for *_, band in flat for condition in band.condition],
        observable=[name for _, name, band in flat for _ in band.time],
        time=np.concatenate([band.time for *_, band in flat]),
        measured=np.concatenate([band.measured for *_, band in flat]),
    )
    figure.suptitle("the median prediction, and 90% of new measurements", fontsize=10)
    median = np.concatenate([band.prediction[1] for *_, band in flat])
    over_data(figure, found, median, np.hstack([band.measurement[::2] for *_, band in flat]))


def infer(result: Any, figure: Any) -> None:
    names = list(result.draws)
    worst = sorted(names, key=lambda name: -np.nan_to_num(result.summary[name]["rhat"], nan=np.inf))
    is_many = len(names) > _PAIRED
    heights = [max(3.2, 1.5 * min(len(names), _PAIRED))]
    heights += [0.125 * min(len(names), _FOREST_ROWS) + 1] * is_many
    bands = {}
    # Not every likelihood's data can be simulated.
    with suppress(InputError):
        bands = result.predictive(draws=_PREDICTED)
    observables = len({name for dataset in bands.values() for name in dataset})
    heights += [1 + 1.8 * min(observables, MAX_PANELS) ** 0.5] * bool(bands)
    figure.set_size_inches(12, sum(heights) + 0.5)
    top, *below = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    left, right = top.subfigures(1, 2, width_ratios=[2, 3])
    _traces(result, left, worst[:_TRACED] if is_many else names)
    left.suptitle(
        "converged" if result.converged else "NOT CONVERGED",
        color="k" if result.converged else "C3",
        fontsize=10,
    )
    if is_many:
        with np.errstate(all="ignore"):
            ranks = np.array(
                [x.ravel()[:20_000].argsort().argsort() for x in result.draws.values()]
            )
            links = np.nan_to_num(abs(np.corrcoef(ranks)) - np.eye(len(names))).max(axis=1)
        names = [names[i] for i in np.argsort(-links, kind="stable")[:_PAIRED]]
        right.suptitle("the most correlated parameters", fontsize=10)
        _forest(result, below[0])
    _pairs(result, right, names)
    if bands:
        _predictions(bands, below[-1])
