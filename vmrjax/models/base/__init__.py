"""The base classes of the backbones, the model that joins one to its methods, and their names."""
