"""Changes of coordinates, as PyTensor graphs that are one-to-one and onto by construction."""

from . import sampling as sampling  # Registers how a changed model is sampled.
