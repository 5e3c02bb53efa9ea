"""Source code as data: expressions, statements, inlining and names, for either language."""
