"""Frames from video files.

`Video` demuxes a file and indexes its frames, `choose_frames` picks some, and `FrameIndex.runs` says which
packets they need. `pyav.py` and `nvdec/` decode, and `colour.py` defines the RGB of their planes.
"""

from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.library import require
from gdsio.codec.video.pyav import decode_frames
from gdsio.codec.video.sampling import choose_frames
