"""A batched decoder of PNG on the GPU, whose pixels equal the CPU's."""

from gdsio.codec.resident.png.batch import PngDecoder, SampleDecoder
