"""Metrics on plain spans in seconds. Knows no model."""
