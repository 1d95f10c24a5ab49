"""The interfaces of the GPU's decoders and encoders. `registry` lists their implementations."""

import abc

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Ints, Mask, Records, Spans
from gdsio.cuda.images import GpuImages
from gdsio.cuda.stream import Stream
from gdsio.options import Encoding, Pixels


class GpuDecoder(abc.ABC):
    """Decodes the files that it is sure to decode as the CPU would. Several threads share one.

    It never rejects a file: what it does not accept or finish goes on, in the end to the CPU.
    """

    name: str  # as counted in `decoded_by`
    needs_host_bytes = False
    is_async = False  # whether it has `start`, and kernels short enough for batches to share a stream
    cpu_seconds_per_pixel = 19e-9  # what a CPU worker takes for such a file; measured on progressive JPEG

    def __init__(self, device: int, cores: int, pixels: Pixels) -> None:  # noqa: B027
        pass

    @classmethod
    @abc.abstractmethod
    def would_accept(cls, head: bytes, file_size: int) -> bool:
        """What `read_headers` would say of a file that begins with `head`. It needs no GPU."""

    @abc.abstractmethod
    def read_headers(self, stream: Stream, files: Spans) -> Records:
        """A record for each file in a GPU buffer, whatever it holds.

        It has at least `supported`, `width`, `height`, `orientation` and `has_icc`, and all that `decode`
        needs, which runs later and on another stream.
        """

    def working_bytes(self, headers: Records) -> Ints:
        """The GPU memory that `decode` takes for each file, with its pixels."""
        return np.asarray(3 * headers["width"].astype(np.int64) * headers["height"])

    def latency_seconds(self, headers: Records) -> NDArray[np.float64]:
        """The measured time of each file's serial work, for which its whole batch waits."""
        return np.zeros(len(headers))

    @abc.abstractmethod
    def decode(
        self, stream: Stream, files: Spans, as_read: Spans, headers: Records
    ) -> tuple[GpuImages, Mask]:
        """Supported files as RGB, not yet oriented, and which of them are valid.

        `files` are on the GPU. `as_read` are the same bytes, on the host if `needs_host_bytes`.
        """

    def start(self, stream: Stream, files: Spans, headers: Records) -> tuple[GpuImages, NDArray[np.int32]]:
        """`decode` without its wait. The flags of the valid files arrive with the stream's work."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        pass


class GpuEncoder(abc.ABC):
    """Encodes images that are in GPU memory. Several threads share one."""

    def __init__(self, cores: int, batch_bytes: int) -> None:  # noqa: B027
        pass

    @abc.abstractmethod
    def working_bytes(self, sizes: Ints, encoding: Encoding) -> Ints:
        """The memory that `encode` takes for images of these (width, height), besides their pixels."""

    @abc.abstractmethod
    def encode(self, stream: Stream, pixels: Spans, sizes: Ints, encoding: Encoding) -> Spans:
        """Files from packed RGB images that lie in order. They are valid until this stream's next call."""

    def close(self) -> None:  # noqa: B027
        pass
