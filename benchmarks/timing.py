"""Timing that holds up on a noisy machine: CPU time, best of several, contestants taking turns."""

import itertools
import time


def best_times(contestants, rounds=5, clock=time.process_time):
    """The least seconds that each of the named functions took, and what it last returned."""
    seconds, results = dict.fromkeys(contestants, float("inf")), {}
    for _ in range(rounds):
        for name, function in contestants.items():
            began = clock()
            results[name] = function()
            seconds[name] = min(seconds[name], clock() - began)
    return seconds, results


def print_table(heading, rows):
    """As Markdown, ready for the docs."""
    for row in itertools.chain([heading, ["---"] * len(heading)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
