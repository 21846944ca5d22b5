"""The whole job in one call, and its result. The commands are built on these."""
