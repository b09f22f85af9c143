"""Statistics over subjects."""
