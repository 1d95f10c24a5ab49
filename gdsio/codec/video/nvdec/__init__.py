"""Decoding on a GPU's video engines, through PyNvVideoCodec.

A CPU worker makes a `job.Job` of a video: the packets that its chosen frames need, checked and reframed. In
the process that has the GPU, a `decoder.Decoder` from the `pool` turns that into RGB. Either may decline.
"""
