"""Whole jobs, from users' files to results."""
