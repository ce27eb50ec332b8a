"""Discriminant analysis: mixtures whose memberships are known."""
