"""Numeric result tables, and their formatting for each output."""
