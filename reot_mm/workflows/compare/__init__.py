"""Trains several configs over several seeds, and tells which wins."""
