"""Methods against location bias, the model that joins them to a backbone, and their losses."""
