"""Spans, their overlap, and the grid of candidate moments. Needs only NumPy."""
