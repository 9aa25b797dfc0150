"""PyMC, PyTensor, nutpie, JAX and libraries such as Bambi, to and from `core` and `kernels`."""
