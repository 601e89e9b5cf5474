"""Scoring as plain functions, under thin registered classes."""
