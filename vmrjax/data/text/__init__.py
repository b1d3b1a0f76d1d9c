"""Sentences as tokens, and the vectors of their words."""
