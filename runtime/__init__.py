"""Loads kernels, drives them and draws conclusions from their runs."""
