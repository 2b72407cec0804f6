"""What events, switches and delays cost, each beside the same model without them.

python benchmarks/events.py
"""

import os
import tempfile
import time

import numpy as np

import rxnc

BIRTHS = "param k = 100\nspecies A = 100\n-> A @ k\nA -> @ 1\n"
CIRCLE = "param k = 1\nvar x = 1, y = 0, n = 0\nx' = -k * y\ny' = k * x\n"
RELAXATION = "param k = 1\nvar x = 0\nx' = {} - k * x\n"
MANY = "".join(f"when x > {i / 101}: n = n + {i}\n" for i in range(1, 101))
CASES = {
    "ssa": BIRTHS,
    "ssa, an idle `at`": BIRTHS + "at 1e9: A = 0",
    "ssa, an idle `when`": BIRTHS + "when A > 1e6: A = 0",
    "ssa, an idle `when` on time": BIRTHS + "when time > 1e9: A = 0",
    "ssa, 100 doses": BIRTHS + "every 1: A = A + 1",
    "ode": CIRCLE,
    "ode, an idle `when`": CIRCLE + "when x > 5: n = n + 1",
    "ode, 16 crossings": CIRCLE + "when x > 0.5: n = n + 1",
    "ode, 100 events": CIRCLE + MANY,
    "ode, smooth input": RELAXATION.format("sin(pi * time / 12)"),
    "ode, light-dark input": RELAXATION.format("(if mod(time, 24) < 12 then 1 else 0)"),
    "ode, delayed input": RELAXATION.format("2 / (1 + delay(x, 5)^4)"),
}
ROWS, REPEATS = 400, 5


def cpu_seconds(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def measure(text):
    model, given = rxnc.compile(text), {"k": np.linspace(1, 1.1, ROWS)}
    batch = {"runs": ROWS} if text.startswith(BIRTHS) else {"given": given}

    def simulate():
        model.simulate(100, points=2, seed=1, threads=1, **batch)

    cold = cpu_seconds(simulate)
    warm = min(cpu_seconds(simulate) for _ in range(REPEATS))
    return cold - warm, warm / ROWS


def main():
    with tempfile.TemporaryDirectory() as os.environ["RXNC_CACHE"]:
        measure("param k = 1\nvar x = 1\nx' = -k * x")
        for name, text in CASES.items():
            compiling, running = measure(text)
            print(
                f"{name:30}{compiling:6.2f} s to compile{running * 1e6:10.1f} µs a run", flush=True
            )


if __name__ == "__main__":
    main()
