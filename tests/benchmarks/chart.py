"""Draws the README's chart: `python -m tests.benchmarks.chart results.json > chart.svg`."""

import json
import sys
from pathlib import Path

PANELS = {
    "Convert photos to 256 px JPEG": {
        "gdsio --codec resident": "photo/resident long",
        "gdsio (nvImageCodec)": "photo/nvimgcodec",
        "OpenCV, all cores": "photo/opencv",
        "Pillow, all cores": "photo/pillow",
        "torchvision on CUDA": "photo/torchvision",
    },
    "Load shuffled 224 px crops for training": {
        'gdsio, codec="resident"': "loader/resident",
        "gdsio (nvImageCodec)": "loader/nvimgcodec",
        "DataLoader, all cores": "loader/dataloader",
    },
}
WIDTH, LABELS, BARS, ROW = 720, 190, 440, 24


def draw(results):
    fastest = max(results[case]["rate"] for bars in PANELS.values() for case in bars.values())
    shapes, y = [], 0
    for title, bars in PANELS.items():
        y += 34
        shapes.append(f'<text x="12" y="{y - 6}" font-weight="bold">{title}, images a second</text>')
        for label, case in bars.items():
            rate = results[case]["rate"]
            length, colour = (
                round(BARS * rate / fastest),
                "#2b7a3d" if label.startswith("gdsio") else "#8c959f",
            )
            shapes.append(f'<text x="{LABELS - 8}" y="{y + 17}" text-anchor="end">{label}</text>')
            shapes.append(f'<rect x="{LABELS}" y="{y + 3}" width="{length}" height="18" fill="{colour}"/>')
            shapes.append(f'<text x="{LABELS + length + 6}" y="{y + 17}">{round(rate, -1):,.0f}</text>')
            y += ROW
    machine = "{gpus[0]} and {cores} CPU cores, from memory".format(**results["machine"])
    shapes.append(f'<text x="12" y="{y + 22}" fill="#57606a">{machine}</text>')
    size = f'width="{WIDTH}" height="{y + 34}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())))
