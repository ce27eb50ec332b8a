"""The selection among starts, models and numbers of components, for any distribution."""
