"""Simulated cortical sheets: their positions, files, loss and swap optimisation."""
