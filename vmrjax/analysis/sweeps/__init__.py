"""Models × seeds × settings, from one small file."""
