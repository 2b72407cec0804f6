"""The past of a run, for `delay(x, tau)`."""

from rxnc.compiler.kernels.history.observer import History

__all__ = ["History"]
