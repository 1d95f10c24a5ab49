import dataclasses
import json
import os
import pty
import re
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

import gdsio
from gdsio._util.processes import ProcessPool
from gdsio.storage.remote.access import Access
from gdsio_cli.main import app
from tests.images import encoded, photo
from tests.outputs import (
    HAS_GPU,
    REPOSITORY,
    command,
    environment,
    pixels,
    read_shards,
    run_command,
    write_files,
)

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
HOSTILE = "[bold]\x1b[2J{x}.jpg"


@pytest.fixture(autouse=True)
def _no_workers(monkeypatch):
    """Starting one takes longer than these jobs. The tests that run the real command still do."""
    monkeypatch.setattr("gdsio.pipeline.engine.ProcessPool", lambda workers: ProcessPool(0))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_files(tmp_path / "in", {"a.jpg": encoded(photo(60, 40)), HOSTILE: b"<html>"})


def convert(*arguments):
    return CliRunner().invoke(app, ["convert", "in", "-o", "out", "--workers=1", *arguments])


def test_without_a_gpu_one_line_says_why_and_the_report_is_the_only_output(photos):
    result = run_command("convert", "in", "-o", "out", resize=20, json=True, workers=1, env=NO_GPU)
    report = json.loads(result.stdout)
    assert result.returncode == 3
    assert (report["converted"], report["rejected"], report["device"], report["decoded_by"]) == (
        1,
        1,
        "cpu",
        {"cpu": 1},
    )
    assert result.stderr.count("running on the CPU: ") == 1
    assert "[bold]\\x1b[2J{x}.jpg: an HTML page" in result.stderr and "\x1b" not in result.stderr
    assert all(
        words in result.stderr for words in ("Converted 1 image in", "writes over compat", "slowest stage")
    )


def test_a_terminal_gets_a_progress_bar(photos):
    ours, theirs = pty.openpty()
    arguments = command("convert", "in", "-o", "out", device="cpu", workers=1)
    with subprocess.Popen(arguments, stderr=theirs, env=environment(TERM="xterm", COLUMNS="200")):
        os.close(theirs)
        shown = b""
        while b"slowest stage" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert "━".encode() in shown and b"2 of 2" in shown and b"[bold]\\x1b[2J{x}.jpg" in shown


def test_a_dry_run_does_not_count_what_was_rejected_or_filtered(photos):
    write_files(photos, {"small.jpg": encoded(photo(8, 8)), "z.jpg": encoded(photo(60, 40))})
    job = ["--device=cpu", "--min-size=9", "--shard-samples=3"]
    for part, left in (("0/2", "at most 2 images"), ("1/2", "0 images")):
        convert(*job, "--part", part)
        assert f"Would convert {left};" in convert(*job, "--dry-run").stderr


def test_a_storage_option_keeps_the_others_of_a_config(photos, monkeypatch):
    def access_for(_sources, storage):
        seen.append(storage.storage_options)
        return Access()

    seen, table = [], b'[storage_options]\nendpoint = "http://127.0.0.1:1"\nregion = "a"\nallow_http = true'
    write_files(photos.parent, {"s3.toml": table})
    monkeypatch.setattr("gdsio.job.convert.access_for", access_for)
    convert("--config=s3.toml", "--storage-option=region=b", "--device=cpu", "--dry-run")
    gdsio.convert("in", "out", config="s3.toml", storage_options={"Region": "b"}, device="cpu", dry_run=True)
    assert seen == [{"endpoint": "http://127.0.0.1:1", "region": "b", "allow_http": "true"}] * 2


@pytest.mark.parametrize(
    ("policy", "status", "finished"), [("skip", 3, True), ("allow", 0, True), ("stop", 1, False)]
)
def test_on_error(photos, policy, status, finished):
    result = convert("--device=cpu", "--on-error", policy)
    assert (result.exit_code, os.path.exists("out/shardindex.json")) == (status, finished)
    assert "an HTML page" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--resize=0"], "resize must be N or WxH"),
        (["--resize=10x"], "resize must be N or WxH"),
        (["--resize=20000", "--format=webp", "--max-pixels=9999999999"], "16383 a side"),
        (["--quality=101"], "quality must be a whole number from 1 to 100, not '101'"),
        (["--fit=fill"], "cover, contain, crop, pad or stretch"),
        (["--filter=box"], "bilinear, bicubic or lanczos"),
        (["--background=#00000080"], "an opaque colour"),
        (["--device=gpu"], "device must be auto, cpu, cuda"),
        (["--codec=dali"], "codec must be"),
        (["--part=2/2"], "I from 0 to N-1"),
        (["--config=none.toml"], "none.toml: No such file"),
        (["missing", "--device=cpu"], "missing: no such"),
    ],
)
def test_wrong_usage_gets_one_line(photos, arguments, words):
    result = convert(*arguments)
    assert result.exit_code == 2 and result.stderr.count("\n") == 1 and words in result.stderr
    assert not os.path.exists("out")


@pytest.mark.parametrize("option", ["--device=cuda:0", "--codec=resident", "--io=gds"])
def test_an_option_that_needs_a_gpu_is_an_error_without_one(photos, option):
    # Only a new process can hide a GPU.
    result = run_command("convert", "in", "-o", "out", option, env=NO_GPU) if HAS_GPU else convert(option)
    status = result.returncode if HAS_GPU else result.exit_code
    assert status == 1 and result.stderr.count("\n") == 1 and "needs a GPU, but" in result.stderr


def test_flags_win_over_a_config(photos):
    (photos / HOSTILE).unlink()
    (photos.parent / "job.toml").write_text(
        'resize = 100\nfit = "stretch"\nno_upscale = true\nquiet = true\njson = true\n'
    )
    result = convert("--config=job.toml", "--resize=80x20", "--upscale", "--device=cpu")
    assert (result.exit_code, result.stderr, json.loads(result.stdout)["converted"]) == (0, "", 1)
    assert pixels(read_shards(photos.parent / "out")["a"]["jpg"]).shape == (20, 80, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_config_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "job.toml").write_bytes(
        '# größe\r\n\r\nresize = "64x48"\r\nquality = 80\r\n'.encode(encoding)
    )
    assert gdsio.read_config(tmp_path / "job.toml") == {"resize": "64x48", "quality": 80}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("qualty = 3", "unknown option 'qualty'; did you mean 'quality'"),
        ("no-upscale = true", "did you mean 'no_upscale'"),
        ("Resize = 3", "did you mean 'resize'"),
        ("[convert]\nresize = 3", "remove the .convert. heading"),
        ("resize = 256x256", "not valid TOML.*line 1"),
        ("quality = 0.9", "quality must be a whole number"),
        ('overwrite = "no"', "overwrite must be true or false"),
    ],
)
def test_a_wrong_config_names_its_file_and_fault(tmp_path, text, words):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(gdsio.UsageError, match=f"job.toml: .*{words}"):
        gdsio.read_config(tmp_path / "job.toml")


@pytest.mark.parametrize(
    "preset", sorted((REPOSITORY / "configs").glob("*.toml")), ids=lambda path: path.stem
)
def test_presets(photos, preset):
    assert gdsio.convert(photos / "a.jpg", "out", config=preset, device="cpu", workers=1).converted == 1


@pytest.mark.parametrize("flags", ["-f /mnt/x -d 0", "-D /mnt -w 8", "-x 0", "-I1"])
def test_flags_of_nvidias_benchmark_point_to_it(flags):
    result = run_command(*flags.split())
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and "gds-tools" in result.stderr


def test_the_summary_of_a_slow_job_with_a_hidden_image(photos, monkeypatch):
    write_files(photos, {".b.jpg": encoded(photo(60, 40))})
    report = gdsio.convert("in", "out", device="cpu", workers=1)
    slow = dataclasses.replace(report, seconds=25, images_per_second=0.0, steady_images_per_second=0.0)
    monkeypatch.setattr(gdsio, "convert", lambda **_: slow)
    shown = convert().stderr
    assert "(0.04 images/s)" in shown and "1 hidden, or not named as an image" in shown


def test_the_summary_counts_filtered_images_apart_from_rejects(photos):
    write_files(photos, {HOSTILE: encoded(photo(90, 20)), "small.jpg": encoded(photo(8, 8))})
    result = convert("--device=cpu", "--min-size=16", "--max-aspect=4")
    assert result.exit_code == 0 and list(read_shards(photos.parent / "out")) == ["a"]
    assert re.search(r"filtered +2, listed in .*out/filtered.jsonl", result.stderr)


def test_the_summary_of_an_append_counts_its_own_shards(photos):
    assert "1 shard in " in convert("--device=cpu").stderr
    write_files(photos.parent / "more", {"b.jpg": encoded(photo(60, 40))})
    result = CliRunner().invoke(app, ["convert", "more", "-o", "out", "--device=cpu", "--append"])
    assert "1 shard for these sources in " in result.stderr
    assert len(list((photos.parent / "out").glob("*.tar"))) == 2


def test_alpha_can_be_dropped_and_exif_ignored(photos):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGBA", (6, 4), (9, 8, 7, 0)).save(photos / "b.png", exif=exif)
    convert("--device=cpu", "--format=png", "--background=none", "--orientation=ignore")
    assert pixels(read_shards(photos.parent / "out")["b"]["png"]).tolist() == [[[9, 8, 7]] * 6] * 4


def test_advice_names_the_flag(photos):
    convert("--device=cpu")
    assert convert("--device=cpu", "--quality=5").stderr.endswith("or use --overwrite\n")
    (photos / HOSTILE).unlink()
    assert "Use --overwrite to convert" in convert("--device=cpu").stderr


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_during_start_up_prints_no_traceback(photos, module):
    script = (
        "import signal, sys\n"
        f"sys.addaudithook(lambda e, a: e == 'import' and a[0] == {module!r} and signal.raise_signal(2))\n"
        "from gdsio_cli.main import run\n"
        "run()"
    )
    arguments = [sys.executable, "-c", script, "convert", "in", "-o", "out", "--device=cpu"]
    result = subprocess.run(arguments, capture_output=True, text=True, env=environment(), check=False)
    assert (result.returncode, result.stderr.strip()) == (130, "gdsio: stopped by SIGINT")


def test_a_signal_during_a_finaliser_still_stops_the_program():
    script = (
        "import signal, weakref\n"
        "from gdsio_cli import commands, main\n"
        "commands.dispatch = lambda: weakref.finalize(set(), signal.raise_signal, signal.SIGINT)\n"
        "main.run()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment())
    assert (result.returncode, result.stderr.strip()) == (130, "gdsio: stopped by SIGINT")


@pytest.mark.parametrize("lost", ["readers", "streams"])
def test_a_job_outlives_its_output(photos, lost):
    (reader, pipe), (screen, terminal) = os.pipe(), pty.openpty()
    os.close(reader)
    os.close(screen)
    arguments = command("convert", "in", "-o", "out", device="cpu", workers=1, json=True)
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"] if lost == "streams" else []
    result = subprocess.run([*closing, *arguments], stdout=pipe, stderr=terminal, env=environment())
    os.close(pipe)
    os.close(terminal)
    assert result.returncode == 3 and list(read_shards(photos.parent / "out")) == ["a"]


def test_names_that_the_locale_cannot_spell_are_escaped(photos):
    write_files(photos, {"猫.jpg": b"<html>"})
    result = run_command("inspect", "in", workers=1, env={"PYTHONIOENCODING": "latin-1"})
    assert result.returncode == 3 and "\\u732b.jpg" in result.stdout


def test_a_report_that_a_full_disk_cuts_is_an_error_of_one_line():
    with open("/dev/full", "w") as full:
        arguments = command("--version")
        result = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True, env=environment())
    assert result.returncode == 1
    assert result.stderr == "gdsio: error: cannot write to standard output: No space left on device\n"
