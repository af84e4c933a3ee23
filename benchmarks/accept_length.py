"""Trains one draft on the newest release, serves it on several, and plots its accept length.

matrix/run --release newest --install matplotlib -- python -m benchmarks.accept_length
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from cpu_standins import DRAFTS_VARIABLE, FORK_VARIABLE
from matplotlib import rc_context
from matplotlib.figure import Figure

import sglang_compat as sc
from matrix import environments
from matrix.paths import ROOT

OLDER_RELEASES = ("0.5.4", "0.5.9", "0.5.11", "0.5.14")
PLOT = ROOT / "docs" / "accept-length.svg"
QUESTIONS = {"seen": "Questions from its training data", "new": "New questions"}
SERVERS = {
    "stock": "Stock SGLang, plain config",
    "exported": "Stock SGLang, config from draft_config",
    "library": "sglang-compat, plain config",
}
# Each has enough contrast on white and on black, since the picture has no background.
COLOURS = {"stock": "#c9702a", "exported": "#8b949e", "library": "#2f81f7"}
INK = "#777f89"
BAR_WIDTH = 0.3

Results = dict[str, dict[str, Any]]  # by release and server: what accept_steps.serve wrote


def run_step(python: Path, step: str, folder: Path) -> None:
    command = [str(python), "-m", "benchmarks.accept_steps", step, str(folder)]
    if environments.run(python, command):
        raise SystemExit(f"This failed: {' '.join(command)}")


def measure(folder: Path, trained_on: str) -> Results:
    run_step(Path(sys.executable), "train", folder)
    results = {}
    for release in (*OLDER_RELEASES, trained_on):
        run_step(environments.create(release), "serve", folder)
        results[release] = json.loads((folder / f"{release}.json").read_text())
    if len({tuple(row[server]["texts"]) for row in results.values() for server in SERVERS}) > 1:
        raise SystemExit("The servers wrote different texts, so their counts cannot be compared.")
    return results


def print_table(results: Results) -> None:
    for questions, title in QUESTIONS.items():
        print(f"\n{title:32}", *SERVERS.values(), sep=" | ")
        for release, row in results.items():
            cells = (f"{row[server][questions]:{len(name)}.3f}" for server, name in SERVERS.items())
            print(f"{release:32}", *cells, sep=" | ")


def draw_panel(axes: Any, results: Results, questions: str) -> None:
    """The bars start at 1, the accept length without a draft."""
    for shift, (server, label) in enumerate(SERVERS.items(), start=-1):
        places = [place + shift * BAR_WIDTH for place in range(len(results))]
        lengths = [row[server][questions] for row in results.values()]
        gains = [length - 1 for length in lengths]
        bars = axes.bar(places, gains, 0.9 * BAR_WIDTH, 1, color=COLOURS[server], label=label)
        axes.bar_label(bars, [f"{length:.2f}" for length in lengths], padding=3, rotation=90)
    axes.set_xticks(range(len(results)), list(results))
    axes.set(title=QUESTIONS[questions], xlabel="SGLang release that serves the draft")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.2)


def plot(results: Results, trained_on: str, path: Path) -> None:
    inked = ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color")
    # With a fixed salt and no date, the same figures give the same file.
    with rc_context({**dict.fromkeys(inked, INK), "svg.hashsalt": "accept-length"}):
        figure = Figure(figsize=(9, 3.8), layout="constrained")
        panels = figure.subplots(ncols=len(QUESTIONS), sharey=True)
        for axes, questions in zip(panels, QUESTIONS, strict=True):
            draw_panel(axes, results, questions)
        panels[0].set_ylabel("Accept length (1 is no gain)")
        figure.suptitle(f"One small EAGLE3 draft, trained on SGLang {trained_on}", weight="bold")
        entries = panels[0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=len(SERVERS), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def main() -> None:
    os.environ |= {DRAFTS_VARIABLE: "1", FORK_VARIABLE: "1"}
    trained_on = str(sc.get_release().version)
    with tempfile.TemporaryDirectory() as folder:
        results = measure(Path(folder), trained_on)
    print_table(results)
    plot(results, trained_on, PLOT)
    print(f"Wrote {PLOT.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
