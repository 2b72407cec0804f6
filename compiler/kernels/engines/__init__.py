"""A module for each engine of the language, with the function `choose`."""
