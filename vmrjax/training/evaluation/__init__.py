"""Scores a fitted model: on validation, on its test splits, and on other data."""
