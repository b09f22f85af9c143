"""Tasks, their keys, and running them on dask."""
