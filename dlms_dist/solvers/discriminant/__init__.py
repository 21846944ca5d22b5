"""Discriminant component analysis: DCA and DUCA."""
