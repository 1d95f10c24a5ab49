"""Small and whole jobs, in which start-up counts."""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import gdsio


def whole_process(source, dest, **hardware):
    """The median of three, after a run that compiles the kernels."""
    command = [sys.executable, "-m", "gdsio", "convert", source, "-o", dest, "--resize", "256", "--quiet"]
    seconds = []
    for _ in range(4):
        shutil.rmtree(dest, ignore_errors=True)
        started = time.perf_counter()
        subprocess.run([*command, *(f"--{name}={value}" for name, value in hardware.items())], check=True)
        seconds.append(time.perf_counter() - started)
    return {"seconds": round(statistics.median(seconds[1:]), 2)}


def in_warm_process(source, dest, **hardware):
    """From the call to its return, listing included, in a process that has converted before."""
    gdsio.convert(min(Path(source).iterdir()), dest, resize=256, **hardware)
    shutil.rmtree(dest)
    started = time.perf_counter()
    report = gdsio.convert(source, dest, resize=256, **hardware)
    rate = report.converted / (time.perf_counter() - started)
    return {"rate": rate, "steady": report.steady_images_per_second, "images": report.converted}
