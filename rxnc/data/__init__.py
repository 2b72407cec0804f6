"""Tables and traces, how they were measured, and what a model predicts of them."""
