"""The coefficients of the methods. Each record checks what it cheaply can when it is made."""

from __future__ import annotations

import math
from dataclasses import dataclass

Row = tuple[float, ...]


def _check(weights: Row, nodes: Row, power: int, expected: float) -> None:
    moment = math.fsum(w * c**power for w, c in zip(weights, nodes, strict=False))
    assert abs(moment - expected) < 1e-13, f"moment {power} of {weights} is {moment}"


@dataclass(frozen=True)
class RungeKutta:
    """An explicit pair whose last two stages are at the step's end, the last at its result."""

    source: str
    order: int
    nodes: Row
    rows: tuple[Row, ...]
    """The weights of each stage after the first. The last row gives the result."""
    error: Row
    quartic: Row
    """The leading coefficient of the interpolant that has the values and slopes of both ends."""
    stability: float
    """How far the stability region reaches along the negative axis."""

    def __post_init__(self) -> None:
        assert self.nodes[-2:] == (1, 1)
        for row, node in zip(self.rows, self.nodes[1:], strict=True):
            _check(row, self.nodes, 0, node)
        for power in range(self.order):
            _check(self.rows[-1], self.nodes, power, 1 / (power + 1))
        for power in range(4):
            _check(self.error, self.nodes, power, 0)
            _check(self.quartic, self.nodes, power, 0.25 if power == 3 else 0)


# fmt: off
TSITOURAS = RungeKutta(
    source="Tsitouras (2011), Computers & Mathematics with Applications 62, 770-775",
    order=5,
    nodes=(0.0, 0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0),
    rows=(
        (0.161,),
        (-0.008480655492356989, 0.335480655492357),
        (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
        (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
        (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
         -0.028269050394068383),
        (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
         2.324710524099774),
    ),
    error=(-0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995,
           -0.1447110071732629, 0.5823571654525552, -0.45808210592918697, 1 / 66),
    quartic=(-1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902,
             47.37952196281928, -34.87065786149661, 2.5),
    stability=3.5,
)
# fmt: on
