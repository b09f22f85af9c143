"""Training Topographic DCNNs."""
