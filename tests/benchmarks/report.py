"""A results file as Markdown: the cases, the losses, the failures and the targets."""

from tests.benchmarks import losses, targets


def machine(setup):
    return f"{' and '.join(setup['gpus']) or 'No GPU'}, {setup['cores']} CPU cores"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def write(results):
    medians = results.medians()
    sections = [
        [machine(results.setup)],
        _cases(results.runs, medians),
        _losses({name: run for name, run in medians.items() if "losses" in run}),
        [f"- FAILED {name}: {cause}" for name, cause in results.failures.items()],
        [
            f"- TOO SHORT {name}: its rate includes start-up; raise --images"
            for name, run in medians.items()
            if run.get("with_start_up")
        ],
        [f"- {line}" for line in targets.verdicts(medians)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _table(heads, rows):
    return (
        [f"| {' | '.join(map(str, row))} |" for row in (heads, ["---"] * len(heads), *rows)] if rows else []
    )


def _cases(runs, medians):
    """Cases of different commands may have run on different machines of one kind."""
    rows = [
        [
            name,
            number(run["rate"]) if "rate" in run else _other_figures(run),
            " to ".join(map(number, run.get("spread", ()))),
            ", ".join(str(each["command"]) for each in runs[name]),
            *(run[key] for key in ("process_seconds", "host_gib", "gpu_gib")),
        ]
        for name, run in sorted(medians.items())
    ]
    return _table(["Case", "A second", "Spread", "Run by command", "Process s", "Host GiB", "GPU GiB"], rows)


def _other_figures(run):
    figures = run.get("rates") or {key: run[key] for key in run if key == "seconds" or "_per_second" in key}
    return ", ".join(f"{name} {number(value)}" for name, value in figures.items())


def _losses(runs):
    rows = []
    for name, run in runs.items():
        comparison = ["", ""]
        if name != losses.REFERENCE and losses.REFERENCE in runs:
            pair = run["losses"], runs[losses.REFERENCE]["losses"]
            comparison = [f"{losses.gap(*pair):.2f}", losses.verdict(*pair)]
        curve = " ".join(f"{loss:.2f}" for loss in losses.smoothed(run["losses"]))
        rows.append([name, len(run["losses"]), number(run["rate"]), curve, *comparison])
    return _table(["Case", "Steps", "Steps/s", "Loss in each tenth", "Largest gap", "Losses"], rows)
