"""Looks inside a bundle, to check each layer apart from the errors of those before it.

Probes in a copy of the source write down the values that the bundle computes, and change none.
The reference then redoes each step from the bundle's own values.
"""
