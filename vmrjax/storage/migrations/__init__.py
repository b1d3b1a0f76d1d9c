"""Turns what an earlier release stored into today's form, as it is opened."""
