"""The REST API. It moves bytes and rows, and never parses a model."""
