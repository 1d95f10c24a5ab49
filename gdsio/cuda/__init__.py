"""All that gdsio asks of CUDA and CuPy."""
