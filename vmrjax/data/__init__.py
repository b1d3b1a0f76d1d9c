"""Readers for annotations, features and word vectors; the TFDS builder; OOD insertion; batches."""
