"""Seeding and Lloyd's iteration."""
