"""Language models that predict one token at a time, from a cache of the earlier ones."""
