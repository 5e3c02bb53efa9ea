"""Rewrites of the core graph."""
