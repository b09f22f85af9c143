"""Architectures, their weights and their preprocessing."""
