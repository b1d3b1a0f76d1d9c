"""Measurements that are no part of the package. Run them from the checkout, as `python -m benchmarks.NAME`."""
