"""One run, from its config to its table, and its evaluation on other data."""
