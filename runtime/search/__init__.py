"""Optima and sensitivities of a question over a parameter space."""
