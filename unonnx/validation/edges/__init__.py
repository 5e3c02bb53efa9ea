"""Input sets at the edges of what a model takes, where a bundle is likeliest to be wrong.

Each is a change to the first generated set, and counts only if the reference runs it.
"""
