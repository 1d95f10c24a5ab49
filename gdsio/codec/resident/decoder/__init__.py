"""A batched decoder of baseline JPEG on the GPU, whose pixels equal libjpeg-turbo's."""

from gdsio.codec.resident.decoder.batch import decode, verify, working_bytes
from gdsio.codec.resident.decoder.headers import read_headers

__all__ = ["decode", "read_headers", "verify", "working_bytes"]
