"""Figures of results over subjects."""
