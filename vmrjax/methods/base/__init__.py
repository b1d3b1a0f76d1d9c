"""The base classes of the methods."""
