"""The one representation that every source lowers to, and analyses of it."""
