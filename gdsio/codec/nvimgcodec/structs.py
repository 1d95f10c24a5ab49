"""The structs of nvimgcodec.h, as NumPy records."""

from typing import Any

import numpy as np

from gdsio._util.columns import Records

POINTER = "u8"
_TAGS: dict[np.dtype[np.void], int] = {}  # the `struct_type` by which the library knows each struct


def _struct(tag: int, **fields: Any) -> np.dtype[np.void]:
    head = {"struct_type": "i4", "struct_size": "u8", "struct_next": POINTER}
    _TAGS[dtype := np.dtype(list((head | fields).items()), align=True)] = tag
    return dtype


PROPERTIES = _struct(1, version="u4", runtime_version="u4")
INSTANCE = _struct(2, builtin="i4", extensions="i4", path=POINTER, log="i4", logger=POINTER, filters="2u4")
DECODE_PARAMS = _struct(5, apply_orientation="i4")
ENCODE_PARAMS = _struct(6, quality_type="i4", quality="f4")
CODE_STREAM = _struct(10, view=POINTER, codec_name="S256", images="u8", size="u8")
JPEG_INFO = _struct(13, encoding="i4")
JPEG_PARAMS = _struct(14, optimized_huffman="i4")
ORIENTATION = _struct(7, rotated="i4", flip_x="i4", flip_y="i4")
PLANE = _struct(12, width="u4", height="u4", row_stride="u8", channels="u4", sample_type="i4", precision="u1")
IMAGE = _struct(
    11,
    codec_name="S256",
    color_spec="i4",
    subsampling="i4",
    sample_format="i4",
    orientation=ORIENTATION,
    plane_count="u4",
    plane=PLANE,
    other_planes=f"V{31 * PLANE.itemsize}",
    buffer=POINTER,
    buffer_kind="i4",
    stream=POINTER,
)
BACKEND = _struct(17, kind="i4", params=_struct(29, load_hint="f4", policy="i4"))
EXECUTION = _struct(
    30,
    allocators=f"2{POINTER}",
    threads="i4",
    executor=POINTER,
    device="i4",
    pre_init="i4",
    skip_pre_sync="i4",
    backend_count="i4",
    backends=POINTER,
)


def new(dtype: np.dtype[np.void], count: int = 1, **values: Any) -> Records:
    records = np.zeros(count, dtype)
    records["struct_type"], records["struct_size"] = _TAGS[dtype], dtype.itemsize
    for name, value in values.items():
        records[name] = value
    return records
