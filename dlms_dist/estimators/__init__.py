"""The scikit-learn classes: validate, call a solver, keep its result."""
