"""The resize rules, written out again with fractions and Pillow."""

import math
from fractions import Fraction

import numpy as np
from PIL import Image


def resized(image, box, fit="cover", filter="bilinear", no_upscale=False, background=(255, 255, 255)):
    scales = [Fraction(wanted, side) for wanted, side in zip(box, image.size, strict=True)]
    if fit != "stretch":
        scales = [(max if fit in ("cover", "crop") else min)(scales)] * 2
    scales = [min(scale, 1) if no_upscale else scale for scale in scales]
    size = [
        max(1, math.floor(side * scale + Fraction(1, 2)))
        for side, scale in zip(image.size, scales, strict=True)
    ]
    resample = Image.Resampling[filter.upper()]
    image = image.resize((size[0], image.height), resample).resize(size, resample)
    if fit not in ("crop", "pad"):
        return np.asarray(image)
    left, top = (max(side - wanted, 0) // 2 for side, wanted in zip(size, box, strict=True))
    image = image.crop((left, top, left + min(size[0], box[0]), top + min(size[1], box[1])))
    framed = Image.new("RGB", box, background)
    framed.paste(image, ((box[0] - image.width) // 2, (box[1] - image.height) // 2))
    return np.asarray(framed)
