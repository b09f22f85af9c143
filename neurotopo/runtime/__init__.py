"""What the process runs in: paths, progress bars, memory and cores, optional extras."""
