"""Clustering from pairs: one module for each stage."""
