"""The algorithms, written once against row blocks."""
