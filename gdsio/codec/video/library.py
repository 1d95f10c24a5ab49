"""PyAV, which is optional, and what its errors say of a file."""

import contextlib
from collections.abc import Iterator
from typing import Any

from gdsio.codec.cpu.bad_images import can_allocate, damaged, unsupported
from gdsio.errors import MachineError, UnavailableError, first_line, needs_extra

OUT_OF_MEMORY = "out of memory while decoding a video"
_ENOUGH_BYTES = 512 << 20  # for any one allocation of a video within the limits


def require() -> Any:
    try:
        import av
    except ImportError as error:
        cause = "" if error.name == "av" else f"PyAV does not load ({first_line(error)}); "
        raise UnavailableError(cause + needs_extra("reading video", "video")) from error
    return av


@contextlib.contextmanager
def rejecting(format: str, detail: str) -> Iterator[None]:
    """Turn FFmpeg's errors into a BadImage, unless memory is really short."""
    av = require()
    try:
        yield
    except av.error.PatchWelcomeError as error:
        raise unsupported(f"{format} with a feature that FFmpeg does not read") from error
    except av.FFmpegError as error:
        # FFmpeg also says so when a damaged size asks for too much.
        if isinstance(error, MemoryError) and not can_allocate(_ENOUGH_BYTES):
            raise MachineError(OUT_OF_MEMORY) from error
        cause = "" if isinstance(error, av.InvalidDataError) else f" ({error.strerror})"
        raise damaged(format, detail + cause) from error


def padded_packet(data: bytes) -> Any:
    """FFmpeg reads past a packet's end and expects zeros there, which `av.Packet(data)` does not add."""
    packet = require().Packet(len(data))
    if data:
        packet.update(data)
    return packet


def side_data(kind: str, data: bytes) -> Any:
    """For a packet."""
    packets = require().packet
    made = packets.PacketSideData(packets.packet_sidedata_type_from_literal(kind), len(data))
    made.update(data)
    return made
