"""Whole mappings of scrambled data, and metrics ranked among them."""
