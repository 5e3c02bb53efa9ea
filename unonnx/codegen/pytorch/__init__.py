"""The PyTorch back end. `target.py` puts it together."""
