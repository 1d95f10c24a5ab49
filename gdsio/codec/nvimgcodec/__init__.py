"""nvImageCodec's decoder and encoders."""

from gdsio.codec.nvimgcodec import library
from gdsio.codec.nvimgcodec.decoder import HARDWARE, MOST_IMAGES, Decoder, decodes_correctly
from gdsio.codec.nvimgcodec.encoder import Encoder

__all__ = ["HARDWARE", "MOST_IMAGES", "Decoder", "Encoder", "decodes_correctly", "library"]
