"""Runs a bundle's delivered files against the original model."""
