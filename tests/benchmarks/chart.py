"""Draws the README's chart: `python -m tests.benchmarks.chart results.json > chart.svg`."""

import sys
from pathlib import Path

from tests.benchmarks import losses
from tests.benchmarks.report import machine, number
from tests.benchmarks.results import Results

# Panels with the same unit share a scale. A case that has not run is left out.
PANELS = {
    ("Convert photos to 256 px JPEG", "images"): {
        "gdsio, resident": "photo/resident long",
        "gdsio, resident, cold disk": "cold/convert",
        "gdsio, nvImageCodec": "photo/nvimgcodec",
        "OpenCV, all cores": "photo/opencv",
        "Pillow, all cores": "photo/pillow",
        "torchvision on CUDA": "photo/torchvision",
    },
    ("Load shuffled 224 px crops", "images"): {
        "gdsio, resident": "loader/resident",
        "gdsio, resident, Parquet blocks": "containers/resident parquet blocks",
        "gdsio, resident, cold disk": "cold/shuffled",
        "gdsio, nvImageCodec": "loader/nvimgcodec",
        "DALI": "loader/dali",
        "DataLoader, all cores": "loader/dataloader",
    },
    ("Crops from a mix of JPEG, PNG and WebP", "images"): {
        "gdsio, resident": "mix loader/resident",
        "gdsio, nvImageCodec": "mix loader/nvimgcodec",
        "DALI": "mix loader/dali",
    },
    ("Crops with RandAugment", "images"): {
        "gdsio, resident": "randaugment/resident",
        "gdsio, nvImageCodec": "randaugment/nvimgcodec",
        "DALI": "randaugment/dali",
        "DataLoader, all cores": "randaugment/dataloader",
    },
    ("Ten frames of a 720p video", "clips"): {
        "gdsio": "video 720p/gdsio",
        "PyAV, all cores": "video 720p/pyav",
        "OpenCV, all cores": "video 720p/opencv",
    },
}
COLUMN, LABELS, BARS, ROW, TITLE = 480, 215, 200, 21, 34
OURS, THEIRS, FAINT = "#2b7a3d", "#8c959f", "#57606a"
CURVES = {"gdsio, resident": ("imagenet/resident", OURS), "DataLoader": (losses.REFERENCE, THEIRS)}


def _text(x, y, text, style=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{text}</text>'


def _title(text):
    return _text(12, TITLE - 6, text, 'font-weight="bold"')


def _bars(title, runs, scale):
    """A panel's shapes and its height."""
    shapes, y = [_title(title)], TITLE
    for label, run in runs.items():
        low, high = (LABELS + scale * rate for rate in run.get("spread", [run["rate"]] * 2))
        colour = OURS if label.startswith("gdsio") else THEIRS
        shapes += [
            _text(LABELS - 8, y + 15, label, 'text-anchor="end"'),
            f'<rect x="{LABELS}" y="{y + 2}" width="{scale * run["rate"]:.1f}" height="16" fill="{colour}"/>',
            f'<path d="M{low:.1f} {y + 10}H{high:.1f}" stroke="black" stroke-width="2"/>',
            _text(high + 6, y + 15, number(float(f"{run['rate']:.3g}"))),
        ]
        y += ROW
    return shapes, y


def _curves(medians):
    curves = {label: losses.smoothed(medians[case]["losses"], 30) for label, (case, _) in CURVES.items()}
    low, high = min(map(min, curves.values())), max(map(max, curves.values()))
    top, height = TITLE + 6, 3 * ROW
    shapes = [
        _title(f"Loss of the ImageNet example over {len(medians[losses.REFERENCE]['losses'])} steps"),
        _text(12, top + 6, f"{high:.1f}"),
        _text(12, top + height, f"{low:.1f}"),
    ]
    for row, (label, curve) in enumerate(curves.items()):
        case, colour = CURVES[label]
        points = " ".join(
            f"{40 + BARS * place / len(curve):.1f},{top + height * (high - loss) / (high - low):.1f}"
            for place, loss in enumerate(curve)
        )
        legend = f"{label}, {number(medians[case]['rate'])} steps/s"
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes.append(_text(45 + BARS, top + 9 + ROW * row, legend, f'fill="{colour}"'))
    return shapes, top + height


def _panels(medians):
    measured = {
        key: {label: medians[case] for label, case in bars.items() if case in medians}
        for key, bars in PANELS.items()
    }
    for (title, unit), runs in measured.items():
        if runs:
            alike = [run for (_, own), each in measured.items() if own == unit for run in each.values()]
            fastest = max(max(run.get("spread", [run["rate"]])) for run in alike)
            yield _bars(f"{title}, {unit}/s", runs, BARS / fastest)
    if all(case in medians for case, _ in CURVES.values()):
        yield _curves(medians)


def draw(results):
    panels, groups, y = list(_panels(results.medians())), [], 0
    for start in range(0, len(panels), 2):
        row = panels[start : start + 2]
        for column, (shapes, _) in enumerate(row):
            groups += [f'<g transform="translate({COLUMN * column} {y})">', *shapes, "</g>"]
        y += max(height for _, height in row)
    note = f"{machine(results.setup)}. Files in RAM, except for the cold disk. Lines span repeated runs."
    size = f'width="{2 * COLUMN}" height="{y + TITLE}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    footer = _text(12, y + 22, note, f'fill="{FAINT}"')
    return "\n".join([head, f'<rect {size} fill="white"/>', *groups, footer, "</svg>\n"])


if __name__ == "__main__":
    print(draw(Results.read(Path(sys.argv[1]))), end="")
