"""Parameter estimation: optimisers, penalties and intervals, over any `Likelihood`."""
