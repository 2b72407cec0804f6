"""A module for each verb of the language. `planning.Plan` says what one must give."""
