"""The encoders of frames and sentences, and the extraction of features with them."""
