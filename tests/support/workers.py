"""Functions for a cluster's workers, which must be able to import them."""

import os
import time


def getattr_of_control(name, control):
    return getattr(control, name)


def wait_for_a_stop(_, control):
    """Whether there was any time to work in."""
    had_time = not control.stop_reason
    while not control.stop_reason:
        time.sleep(0.01)
    return had_time


def set_cache(folder):
    os.environ["RXNC_CACHE"] = folder


def set_level(level):
    os.environ["RXNC_CPU"] = level
