"""Molecule classification, on PyTorch Geometric. Importing this folder imports none of it."""
