"""Plots, the HTML pages and notebook views."""
