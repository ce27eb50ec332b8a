"""Distances, trees, k-means and scaling."""
