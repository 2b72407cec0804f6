"""Functions for a cluster's workers, which must be able to import them."""

import os


def getattr_of_control(name, control):
    return getattr(control, name)


def set_level(level):
    os.environ["RXNC_CPU"] = level
