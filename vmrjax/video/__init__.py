"""Video files, and the encoder of their frames and of sentences."""
