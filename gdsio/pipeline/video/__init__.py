"""The pipeline for videos. CPU workers demux them, and decode those that NVDEC does not."""
