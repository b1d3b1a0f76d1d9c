"""What a model is given: examples, the batches that are drafted from them, and padded arrays."""
