"""The scikit-learn estimators: they check their input, call down, and store the result."""
