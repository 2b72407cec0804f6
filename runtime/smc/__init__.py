"""Statistical model checking: estimators and tests."""
