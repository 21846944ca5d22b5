"""``dlms review``: a local server on which a result is looked through and corrected."""
