"""Dictionary Learning in Optimal Metric Space: its objective, iteration and dictionary."""
