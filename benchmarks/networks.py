"""The SSA on networks of 18 to 58,276 reactions, beside bngsim, rebop and libRoadRunner.

Give the folder that holds the .net files of SciML/Catalyst_PLOS_COMPBIO_2023, and then, to run
only some rows, parts of their names.
"""

import functools
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rxnc
from benchmarks.small_models import Network, random_network
from benchmarks.ssa import PEERS
from benchmarks.timing import best_times, print_table
from rxnc.compiler.ir.evaluate import evaluate
from rxnc.compiler.ir.expr import symbol

# The horizons of one long run and of each run in an ensemble.
PUBLISHED = {
    "multistate": (500, 10),
    "multisite2": (6, 0.02),
    "egfr_net": (0.5, 0.01),
    "BCR": (0.05, 0.002),
    "fceri_gamma2": (15, 3),
}
SIZES = (20, 50, 200, 1000)
RUNS, FEW_RUNS, MANY_REACTIONS = 48, 12, 10_000
# These two look at every reaction in every step, and fall far behind bngsim on larger networks.
MAX_REACTIONS = {"rebop": 50, "libRoadRunner": 20}

COLD_START = """
import sys, time, rxnc
assert rxnc.load(sys.argv[1]).simulate(float(sys.argv[2]), seed=1).events
with open("/proc/self/status") as status:
    peak = next(line for line in status if line.startswith("VmHWM")).split()[1]
print(time.process_time(), int(peak) / 1024)
"""


class Published(Network):
    """bngsim reads the file itself, so that a fault in our reader cannot reach both sides."""

    path: Path

    def net(self):
        return self.path.read_text()


def published(path):
    model = rxnc.load(path).program.model
    values = {}
    for name, parameter in model.parameters.items():
        values[symbol(name)] = evaluate(parameter.value, values)
    short = {name: f"S{i}" for i, name in enumerate(model.states)}
    initial = {short[name]: round(evaluate(s.initial, values)) for name, s in model.states.items()}
    rates = {rate: float(evaluate(rate, values)) for rate in {r.rate for r in model.reactions}}
    reactions = [
        (*(" ".join(short[name] for name, _ in side) for side in r[1:3]), rates[r.rate])
        for r in model.reactions
    ]
    return initial, reactions


def sparse_network(size):
    """The same ring with two molecules of each species, where bounds go stale the fastest."""
    network = random_network(size, seed=1)
    return network._replace(
        initial={name: min(n, 2) for name, n in network.initial.items()},
        reactions=[(a, b, 30 * k if " " in a else k) for a, b, k in network.reactions],
    )


def cases(data, wanted):
    """Each name with a network for the long run, and the same for the ensemble."""
    for name, horizons in PUBLISHED.items():
        if wanted(name):
            path = data / f"{name}.net"
            initial, reactions = published(path)
            networks = [Published(initial, reactions, until, "S0") for until in horizons]
            for network in networks:
                network.path = path
            yield name, *networks
    for size in SIZES:
        for name, network, busy in (
            (f"ring {size}", random_network(size, seed=1), 1),
            (f"sparse ring {size}", sparse_network(size), 30),
        ):
            if wanted(name):
                yield name, *(network._replace(until=busy * t / size) for t in (1e4, 200))


def speed(model, network, runs, folder):
    """Nanoseconds an event for each contestant. In an ensemble their means must agree."""
    watched = list(model.program.model.states)[list(network.initial).index(network.watched)]
    options = {"runs": runs, "points": 2, "record": [watched], "seed": 1, "threads": 1}
    contestants = {"rxnc": lambda: model.simulate(network.until, **options)}
    for peer, prepare in PEERS.items():
        if len(network.reactions) <= MAX_REACTIONS.get(peer, math.inf):
            contestants[peer] = functools.partial(prepare(network, folder), runs)
    seconds, results = best_times(contestants, rounds=2)

    ours = results.pop("rxnc")
    for peer, finals in results.items() if runs > 1 else ():
        mean, theirs = ours.mean[watched][-1], np.mean(finals)
        error = math.hypot(ours.sd[watched][-1], np.std(finals, ddof=1)) / math.sqrt(runs)
        assert abs(mean - theirs) <= 4 * error, f"rxnc gives {mean}, and {peer} {theirs}"
    ns = {who: 1e9 * s / ours.events for who, s in seconds.items()}
    ratio = min(ns[peer] for peer in results) / ns["rxnc"]
    cells = (f"{ns[peer]:.0f}" if peer in ns else "" for peer in PEERS)
    return [f"{ours.events // runs:,}", f"{ns['rxnc']:.1f}", *cells, f"{ratio:.1f}"]


def cold_start(path, until, folder):
    """A new process, with an empty cache, from the file to a short run that records everything."""
    command = [sys.executable, "-c", COLD_START, str(path), str(until)]
    environment = os.environ | {"RXNC_CACHE": tempfile.mkdtemp(dir=folder)}
    output = subprocess.run(command, env=environment, check=True, capture_output=True).stdout
    seconds, mebibytes = map(float, output.split())
    return [f"{seconds:.2f}", f"{mebibytes:.0f}"]


def main(data, *only):
    tables = {"One long run": [], "Ensembles": [], "Cold start": []}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RXNC_CACHE"], folder = scratch, Path(scratch)
        for name, long, short in cases(Path(data), lambda n: not only or any(x in n for x in only)):
            print(name, file=sys.stderr)
            path = folder / "ours.net"
            path.write_text(long.net())
            model = rxnc.load(path)
            runs = FEW_RUNS if len(long.reactions) > MANY_REACTIONS else RUNS
            rows = [speed(model, long, 1, folder), speed(model, short, runs, folder)]
            rows.append(cold_start(path, short.until, folder))
            for table, row in zip(tables.values(), rows, strict=True):
                table.append([name, f"{len(long.reactions):,}", *row])
    timed = ["Events a run", "rxnc (ns an event)", *PEERS, "Ratio to the fastest"]
    headings = (timed, timed, ["CPU seconds", "Peak MiB"])
    for (title, rows), heading in zip(tables.items(), headings, strict=True):
        print(f"{title}\n")
        print_table(["Network", "Reactions", *heading], rows)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
