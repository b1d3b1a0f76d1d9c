"""Spans, the grid of proposals, decoders and resampling. Only `precision` and `kernels` import JAX."""
