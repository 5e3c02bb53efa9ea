"""What a bundle does with sizes that its file fixes: it frees a batch of 1, and checks the rest."""
