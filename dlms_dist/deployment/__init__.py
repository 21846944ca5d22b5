"""Dask clients: local workers, TLS and the check before a run."""
