"""What gdsio must show on a GPU host, as ratios of figures from one run."""

# (figure, the figure that it is divided by or None, the least allowed). A figure is a case and its keys.
AT_LEAST = [
    ("photo/nvimgcodec", "photo/pillow", 4),
    ("photo/nvimgcodec", "photo/opencv", 1),
    ("photo/nvimgcodec", "photo/torchvision", 1),
    ("photo/nvimgcodec loose", "photo/nvimgcodec", 0.8),
    ("photo/cpu", "photo/pillow", 1),
    ("photo/resident on 4 cores", "photo/pillow", 4.5),
    ("photo/resident long", "photo/pillow", 18),
    ("photo/resident long:steady_seconds", None, 10),
    ("photo/resident long", None, 100_000),
    ("photo/resident warm", "photo/pillow", 45),
    ("cold/convert", "cold/cat", 0.85),
    ("cold/shuffled", "cold/cat", 0.65),
    ("cold/blocks", "cold/cat", 0.85),
    ("camera/nvimgcodec", "camera/pillow", 4),
    ("camera/resident", "camera/nvimgcodec", 1),
    ("codec/photo:rates:resident decode", None, 60_000),
    ("codec/photo:rates:resident encode", None, 100_000),
    ("codec/camera:rates:resident encode", "codec/camera:rates:nvimgcodec encode", 3),
    ("loader/nvimgcodec", "loader/dataloader", 3),
    ("loader/decoded nvimgcodec", "loader/dataloader", 2.5),
    ("loader/resident", "loader/dataloader", 13),
    ("loader/resident", "loader/dali", 6),
    ("loader/nvimgcodec", "loader/dali", 0.9),
    ("loader/resident loose", "loader/resident", 0.75),
    ("loader/decoded resident", "loader/resident", 0.6),
    ("mix loader/resident", "mix loader/dali", 2.5),
    ("mix loader/nvimgcodec", "mix loader/dali", 1.2),
    ("mix/resident", "mix/pillow", 10),
    ("mix/nvimgcodec", "mix/pillow", 2.5),
    ("progressive/resident", "progressive/pillow", 10),
    ("png/resident", "png/pillow", 3),
    ("progressive camera/resident", "progressive camera/pillow", 2),
    ("randaugment/resident", "randaugment/dali", 5),
    ("randaugment/nvimgcodec", "randaugment/dali", 1.2),
    ("dino/resident", "dino/dataloader", 15),
    *(
        (f"sampling/{codec} {case}", f"sampling/{codec} plain", 0.85)
        for codec in ("nvimgcodec", "resident")
        for case in ("weighted", "bucketed")
    ),
    *(
        (f"video {size}/gdsio", f"video {size}/{peer}", least)
        for size, least in (("720p", 3), ("256p", 1.5))
        for peer in ("pyav", "opencv")
    ),
    ("masks/resident", "masks/dataloader", 8),
    *(
        (f"containers/{codec} {case}", f"containers/{base.format(codec)}", least)
        for codec in ("nvimgcodec", "resident")
        for case, base, least in (
            ("parquet blocks", "{} tar", 0.6),
            ("parquet blocks", "{} tar blocks", 0.6),
            ("snappy", "datasets", 5),
            ("zip", "{} tar", 0.9),
        )
    ),
]
AT_MOST = [
    *(
        (f"{job}/{codec}:host_gib", None, 4)
        for job in ("photo", "camera")
        for codec in ("nvimgcodec", "resident")
    ),
    *(
        (f"{job}/{codec}:gpu_gib", None, 8)
        for job in ("photo", "camera")
        for codec in ("nvimgcodec", "resident")
    ),
    *(
        (f"memory/{codec} 10x:{kind}", f"memory/{codec}:{kind}", 1.1)
        for codec in ("nvimgcodec", "resident")
        for kind in ("working_gib", "gpu_gib")
    ),
    ("loader/resident:gpu_gib", None, 4),
    ("start/resident:seconds", None, 1.7),
    ("start/nvimgcodec:seconds", None, 3.5),
    *(
        (f"{kind}/resident 10x:gpu_gib", f"{kind}/resident:gpu_gib", 1.1)
        for kind in ("mix", "progressive", "png")
    ),
    ("memory/cpu 10x:working_gib", "memory/cpu:working_gib", 1.1),
    *((f"rows/parquet 10x:{kind}", f"rows/parquet:{kind}", 1.1) for kind in ("working_gib", "gpu_gib")),
    *(
        (f"video memory/gdsio:{kind}:late", f"video memory/gdsio:{kind}:early", 1.1)
        for kind in ("host_mib", "gpu_mib")
    ),
]
PLANNING_BYTES = 300  # a sample, at the peak of planning or resuming a million or more
# Of setting up weights or buckets: for ten million samples, and for each.
SAMPLING_SECONDS, SAMPLING_BYTES = 10, 30


def figure(results, name):
    case, *keys = name.split(":")
    value = results[case]
    for key in keys or ["rate"]:
        value = value[key]
    return value


def verdicts(results):
    """A line for each target whose figures were measured."""
    for targets, sign in ((AT_LEAST, 1), (AT_MOST, -1)):
        for name, base, limit in targets:
            try:
                value = figure(results, name) / (figure(results, base) if base else 1)
            except (KeyError, ZeroDivisionError):  # not run, or with no GPU to measure
                continue
            verdict = "met" if sign * value >= sign * limit else "MISSED"
            ratio, bound = f"{name} / {base}" if base else name, "at least" if sign > 0 else "at most"
            yield f"{verdict} {ratio} = {value:,.2f} ({bound} {limit:,})"
