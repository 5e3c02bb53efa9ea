"""What both back ends share: the code tree, and the passes that make it read well."""
