"""Inference on the parameters of a fitted mixture."""
