"""Convert and load image datasets on the GPU."""

__version__ = "0.1.0"
