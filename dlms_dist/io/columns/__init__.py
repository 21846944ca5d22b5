"""Tables of items: which column is which, and the columns as rows, ids and texts."""
