"""The JPEG codec in our own CUDA kernels."""
