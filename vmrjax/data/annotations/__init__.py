"""Readers of labels: the benchmarks' formats, and tables as people save them."""
