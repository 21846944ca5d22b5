"""Zarr stores, image folders, pairs files and model files."""
