"""The `vmrjax` command: one short file for each of its commands."""
