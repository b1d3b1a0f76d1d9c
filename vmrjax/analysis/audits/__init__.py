"""Whether labels can be guessed, and whether a system guesses them."""
