"""Readers of annotation files: the benchmarks' formats, and tables as people save them."""
