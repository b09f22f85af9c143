"""The smoothness prior: candidate sets, and the iterations' history."""
