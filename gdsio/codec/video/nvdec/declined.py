"""The one way in which NVDEC fails: it leaves a clip to the CPU, which alone decides what is a reject."""


class Declined(Exception):
    """The message completes "NVDEC does not take ...", and is the same for all clips of a kind."""


class Concealed(Declined):
    """There is a sign of an error, perhaps from another clip under way. The decoder is still sound."""


DAMAGE = "clips that may be damaged"
CHECKSUMS = "clips with checksums of their frames, which it cannot verify"
REPEATS = "VP9 clips in which a frame repeats, as it does after damage"
CHANGES = "clips whose size or format changes"
RARE = "clips with rare features of their codec"
PAST_LIMITS = "clips past the limits on size"
NO_MEMORY = "clips too large for the GPU's free memory"
STOPPED = "clips once it has been stopped"
INTERLACED = "interlaced clips"
CUT = "clips that were cut inside an open GOP"
NO_KEYFRAME = "clips whose keyframes need other frames"


def require(condition: object, cause: str) -> None:
    if not condition:
        raise Declined(cause)
