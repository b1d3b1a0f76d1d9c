"""One jitted step and one loop for every model, with checkpoints, scoring and the work directory."""
