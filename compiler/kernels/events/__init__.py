"""Events under any engine: when they are triggered, in what order they fire, and what they do."""

from rxnc.compiler.kernels.events.firing import Events

__all__ = ["Events"]
