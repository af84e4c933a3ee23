"""`python -m matrix`: keeps the catalogue and the matrix current, and runs commands in it."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.version import Version

from sglang_compat._releases import catalogue as shipped

from . import (
    catalogue,
    environments,
    generated,
    gpu_results,
    meanings,
    packing,
    pins,
    review,
    routes,
    running,
    wheels,
)
from .paths import REPORTS, ROOT


def add(arguments: argparse.Namespace) -> int:
    """Add releases (default: all that are new), and list what needs a decision."""
    releases = catalogue.load()
    oldest = min(releases, key=Version)
    wanted = arguments.versions or [v for v in wheels.published(oldest) if v not in releases]
    undecided = 0
    for version in sorted(wanted, key=Version):
        earlier = [known for known in releases if Version(known) < Version(version)]
        if not earlier or Version(version).is_prerelease:
            raise SystemExit(f"Give a final or post release that is newer than {oldest}.")
        previous = max(earlier, key=Version)
        catalogue.add(releases, version)
        notes = review.upstream_notes(wheels.unpacked(version))
        report, count = review.review(releases[previous], releases[version], notes)
        old, new = (
            meanings.read_meanings(wheels.unpacked(side), releases[side]["fields"])
            for side in (previous, version)
        )
        moved = meanings.changes(old, new)
        print(f"# SGLang {previous} -> {version}\n{report}\n")
        print(f"Meanings that may have moved ({len(moved)})", *moved, sep="\n  ", end="\n\n")
        changed = routes.changes(releases[previous], releases[version])
        print(f"Routes that changed ({len(changed)})", *changed, sep="\n  ", end="\n\n")
        assumed = review.assumed_changes()
        print(f"Check that these still hold ({len(assumed)})", *assumed, sep="\n  ", end="\n\n")
        undecided += count
        pins.pin_release(version)
    if wanted:
        catalogue.save(releases)
        # This process has the old catalogue in memory.
        for step in ("matrix.lost_names", "matrix.draft_tables"):
            subprocess.run([sys.executable, "-m", step, *wanted], check=True, cwd=ROOT)
        subprocess.run([sys.executable, "-m", "matrix", "generate"], check=True, cwd=ROOT)
        replies = [sys.executable, "-m", "matrix.replies.adding", *wanted]
        undecided += subprocess.run(replies, check=False, cwd=ROOT).returncode != 0
    print(f"{undecided} verdict(s) needed." if wanted else "The catalogue has every release.")
    return int(undecided > 0)


def reread(arguments: argparse.Namespace) -> int:
    """Rebuild the catalogue from all of its wheels, after a change to a reader."""
    catalogue.save(catalogue.read_wheels(shipped.versions()))
    return 0


def pin(arguments: argparse.Namespace) -> int:
    """Resolve the requirements of every release afresh."""
    pins.pin_common()
    for version in shipped.versions():
        pins.pin_release(version)
    return 0


def generate(arguments: argparse.Namespace) -> int:
    """Rewrite tox.ini, the support tables and the reference."""
    generated.write()
    return 0


def everything(arguments: argparse.Namespace) -> int:
    """Run every environment, from where an interrupted run stopped, and write the tables."""
    return running.run_everything(arguments.jobs)


def release(arguments: argparse.Namespace) -> int:
    """Run one release, or all that has not passed on this version, and write the tables."""
    return running.refresh(arguments.version and _known(arguments.version), arguments.jobs)


def show(arguments: argparse.Namespace) -> int:
    """Print all releases as JSON."""
    print(json.dumps(shipped.versions()))
    return 0


def prepare(arguments: argparse.Namespace) -> int:
    """Clear the reports of the tox environment that runs this, and install its release."""
    suite, _, version = arguments.environment.partition("-")
    # If the run crashes, the empty folder is recorded as incomplete. An old report would pass.
    folder = REPORTS / f"{suite}-{_known(version)}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    environments.install(version, Path(sys.executable))
    return 0


def run(arguments: argparse.Namespace) -> int:
    """Run a command of your own against each of some releases."""
    versions = [_known(version) for version in arguments.release]
    statuses = {}
    for version in versions:
        print(f"== SGLang {version}", flush=True)
        python = environments.create(version, arguments.install)
        statuses[version] = environments.run(python, arguments.command)
    for version, status in statuses.items():
        print(f"SGLang {version}: {f'failed with status {status}' if status else 'passed'}")
    return int(any(statuses.values()))


def pack(arguments: argparse.Namespace) -> int:
    """Pack a release and the GPU tests into one file, for a machine without a network."""
    version = _known(arguments.version)
    destination = ROOT / "dist" / f"gpu-tests-{version}.pyz"
    packing.build(version, destination)
    print(f"Wrote {destination} ({destination.stat().st_size / 1e6:.1f} MB).")
    if arguments.rehearse:
        return packing.rehearse(destination, [f"--rehearse={arguments.rehearse}"])
    print(f"On the GPU machine, run: python3 {destination.name} --help")
    return 0


def record_gpu(arguments: argparse.Namespace) -> int:
    """Join the reports of the GPU tests, and take them into the support tables."""
    gpu_results.record_gpu(arguments.reports)
    return generate(arguments)


def _known(version: str) -> str:
    if version == "newest":
        return shipped.versions()[-1]
    if version not in shipped.versions():
        raise SystemExit(f"No SGLang {version}. Choose from: {', '.join(shipped.versions())}")
    return version


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m matrix", description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    actions = (add, reread, pin, generate, everything, release, show, prepare, run)
    for action in (*actions, pack, record_gpu):
        name = action.__name__.replace("_", "-")
        parsers[action] = commands.add_parser(name, help=action.__doc__)
        parsers[action].set_defaults(action=action)
    parsers[add].add_argument("versions", nargs="*", type=lambda text: str(Version(text)))
    parsers[release].add_argument("version", nargs="?")
    for action in (everything, release):
        parsers[action].add_argument("--jobs", type=int, default=2)
    parsers[pack].add_argument("version")
    parsers[pack].add_argument("--rehearse", choices=("cpu", "h100"), help="then run it here")
    parsers[record_gpu].add_argument("reports", type=Path, help="the folder of the reports")
    parsers[prepare].add_argument("environment", help="such as sglang-0.5.9")
    parsers[run].add_argument("--release", action="append", required=True, help="or 'newest'")
    parsers[run].add_argument(
        "--install", action="append", default=[], help="a requirement or folder"
    )
    parsers[run].add_argument("command", nargs="+")
    arguments = parser.parse_args()
    try:
        status: int = arguments.action(arguments)
    except (subprocess.CalledProcessError, FileNotFoundError) as error:
        raise SystemExit(str(error)) from None
    return status


if __name__ == "__main__":
    sys.exit(main())
