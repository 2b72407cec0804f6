"""Bayesian inference: samplers over any `Likelihood`, and the diagnostics that judge them."""
