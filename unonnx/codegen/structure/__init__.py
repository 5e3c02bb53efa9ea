"""Recover the tree of modules from the flat graph. Nothing here knows the target."""
