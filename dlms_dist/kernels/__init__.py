"""NumPy and Numba on one block: no Dask and no files."""
