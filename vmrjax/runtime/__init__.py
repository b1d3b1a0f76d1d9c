"""Compiling for a device, and running out of its memory."""
