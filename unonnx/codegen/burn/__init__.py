"""The Burn back end. `target.py` puts it together."""
