"""Backbones, their text encoders, and convolution over the candidate grid."""
