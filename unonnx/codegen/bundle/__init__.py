"""A bundle's files: weights, README and source map, and the outline for its report."""
