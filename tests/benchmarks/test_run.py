"""The benchmark's bookkeeping. Nothing here judges a speed."""

import collections
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.benchmarks import chart, losses, run, targets
from tests.benchmarks.measuring import run_case
from tests.benchmarks.results import Results
from tests.benchmarks.suite import Suite
from tests.images import encoded, photo
from tests.outputs import REPOSITORY, environment, write_files

SUITE = Suite(100_000, 4, 300, [], has_gpu=True)


@pytest.fixture
def benchmark(tmp_path, monkeypatch):
    """Runs the command, and gives its complaint, if any, and what it saved."""

    def command(*arguments):
        folders = [f"--photos={tmp_path}/photos", f"--work={tmp_path}", f"--disk={tmp_path}"]
        try:
            complaint = run.main([*folders, f"--out={tmp_path}/results.json", "--images=20", *arguments])
        except SystemExit as stop:
            complaint = stop.code
        return complaint, Results.read(tmp_path / "results.json")

    write_files(tmp_path / "photos", {f"{n}.jpg": encoded(photo(48, 40, n)) for n in range(8)})
    monkeypatch.chdir(REPOSITORY)
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    return command


def answer_with(monkeypatch, *results):
    """Cases give these results in turn. Asking for more is like a Ctrl-C."""
    results = list(results)

    def answer(*_, **__):
        if not results:
            raise KeyboardInterrupt
        return results.pop(0) | {"process_seconds": 1, "host_gib": 1, "gpu_gib": 1}

    monkeypatch.setattr(run, "run_case", answer)


def test_a_real_case_is_saved_once_and_leaves_no_dataset(benchmark, tmp_path):
    complaint, first = benchmark("cold/cat")
    assert complaint is None and first.runs["cold/cat"][0]["rate"] > 0
    assert benchmark("cold/cat")[1].runs == first.runs
    assert {path.name for path in tmp_path.iterdir()} == {
        "photos",
        "results.json",
        "results.md",
        "results.svg",
    }
    assert "was measured with images 20, not 40" in benchmark("cold/cat", "--images=40")[0]


def test_an_interrupted_run_continues_to_the_median_of_three(benchmark, monkeypatch, tmp_path):
    cases = ["photo/pillow", "photo/nvimgcodec"]
    answer_with(monkeypatch, {"rate": 30}, {"rate": 500}, {"rate": 10})
    with pytest.raises(KeyboardInterrupt):
        benchmark(*cases)
    assert benchmark(*cases, "--minutes=0")[0].startswith("3 of 6 runs are left")
    answer_with(monkeypatch, {"rate": 400}, {"rate": 11}, {"rate": 900})
    complaint, results = benchmark(*cases)
    found = {name: (run["rate"], run["spread"]) for name, run in results.medians().items()}
    assert complaint is None and found == {cases[0]: (11, (10, 30)), cases[1]: (500, (400, 900))}
    assert "| photo/pillow | 11 | 10 to 30 | 1, 1, 2 |" in (tmp_path / "results.md").read_text()
    texts = [each.text for each in ElementTree.parse(tmp_path / "results.svg").iterfind(".//{*}text")]
    assert texts[1:5] == ["gdsio, nvImageCodec", "500", "Pillow, all cores", "11"]


def test_a_job_too_short_for_a_steady_rate_is_named(benchmark, tmp_path):
    assert benchmark("cold/convert")[0] is None
    assert "TOO SHORT cold/convert" in (tmp_path / "results.md").read_text()


def test_a_failed_case_holds_up_no_other_and_is_tried_again_last(benchmark, monkeypatch):
    answer_with(monkeypatch, {"failed": "no DALI"}, {"rate": 1})
    complaint, results = benchmark("loader/dali", "cold/cat")
    assert complaint.startswith("3 of 4") and results.failures == {"loader/dali": "no DALI"}
    answer_with(monkeypatch, {"rate": 2}, *[{"rate": 3}] * 3)
    complaint, results = benchmark("loader/dali", "cold/cat", "cold/blocks")
    assert (complaint, results.failures, results.runs["cold/blocks"][0]["rate"]) == (None, {}, 2)


@pytest.mark.usefixtures("benchmark")
def test_a_case_says_why_it_failed():
    assert run_case("cold.with_cat", timeout=0, source=".") == {"failed": "not done after 0 s"}
    assert "No module named 'tests.benchmarks.absent'" in run_case("absent.case")["failed"]


def test_the_targets_and_the_chart_name_real_cases():
    names = collections.Counter(case.name for case in SUITE.cases())
    figures = {name for target in targets.AT_LEAST + targets.AT_MOST for name in target[:2] if name}
    drawn = {case for bars in chart.PANELS.values() for case in bars.values()}
    drawn |= {case for case, _ in chart.CURVES.values()}
    assert {figure.partition(":")[0] for figure in figures} | drawn <= names.keys()
    assert max(names.values()) == 1 and {case.name for case in SUITE.schedule()} == names.keys()


@pytest.mark.parametrize(("end", "verdict"), [(2.1, "fall alike"), (3, "DIFFER"), (5, "DO NOT BOTH FALL")])
def test_losses_are_compared_through_their_noise(end, verdict):
    own, reference = np.linspace(5, [end, 2], 300).T + np.random.default_rng(0).normal(0, 0.3, (2, 300))
    assert losses.verdict(own, reference) == verdict


@pytest.mark.slow
def test_the_imagenet_example_learns_alike_with_either_loader(benchmark):
    pytest.importorskip("timm")
    tiny = ["--steps=60", "--example=--model test_resnet --size 32"]
    complaint, results = benchmark(*tiny, losses.REFERENCE, "imagenet/resident")
    own, reference = (results.runs[name][0]["losses"] for name in ("imagenet/resident", losses.REFERENCE))
    assert complaint is None and len(own) == 60 and own != reference
    assert losses.verdict(own, reference) == "fall alike"
