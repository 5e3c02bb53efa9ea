"""Write the modules of a tree as classes, in the terms that a back end supplies."""
