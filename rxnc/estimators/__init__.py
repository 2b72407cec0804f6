"""Likelihoods of random dynamics, and estimators that do more than solve the ODE."""
