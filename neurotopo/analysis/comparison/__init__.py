"""Which network fits a brain better, and which stream serves a task better."""
