"""Readers of video features, in every layout that the field's code bases use."""
