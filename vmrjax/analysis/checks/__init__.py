"""`check`: whether this machine's devices compute what its CPU does, and how fast."""
