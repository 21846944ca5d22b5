"""A matrix as row blocks. This is the only code that builds Dask graphs."""
