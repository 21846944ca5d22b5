"""Rows and images inside other people's files, read in place: NumPy, Parquet, zip and tar."""
