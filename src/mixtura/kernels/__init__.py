"""Compiled loops: arrays in, arrays out. No validation and no random numbers."""
