"""What the methods share: centred products, pairs, subspaces and checkpoints."""
