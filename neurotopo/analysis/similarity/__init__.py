"""Representational similarity: RDMs, their comparison, and category contrasts."""
