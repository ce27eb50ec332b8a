"""The scikit-learn classes: they validate, call the layers below, and store."""
