"""Finite mixtures: a membership model times a product of distributions, fitted and evaluated."""
