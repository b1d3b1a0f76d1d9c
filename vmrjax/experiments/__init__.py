"""Work that takes several runs, and pictures of it."""
