"""Seeded scripts, once fixed, resolve on this release as the originals did on their own.

`combinations.json` has what the older releases really resolved. No translation helps this one.
"""

import json
import os
import random
import re
import shlex
import subprocess
from unittest import mock

import pytest
from sglang.srt.server_args import prepare_server_args

import sglang_compat as sc
from sglang_compat._cli import main
from tests import models
from tests.probed.combinations import (
    FEATURES,
    PAIRS,
    REFUSED,
    SINGLES,
    off_in,
    recorded,
    turned_off,
)
from tests.probed.test_combinations import RECORDS

pytestmark = pytest.mark.runs
LAUNCH = "python -m sglang.launch_server"
SHAPES = [
    LAUNCH + " {} {}",
    LAUNCH + " \\\n  {} \\\n  {} 2>&1",
    'A=({})\nA+=(\n  {}\n)\n' + LAUNCH + ' "${{A[@]}}"',
    'A="{}"\n' + LAUNCH + " $A {}",
    'A="{}\n  {}"\n' + LAUNCH + " $A",
    'go() {{ ' + LAUNCH + ' {} "$@"; }}\ngo {}',
]  # fmt: skip


def script_for(chance, options, source):
    argv = []
    for name, value in options.items():
        values = [] if value is True else value if isinstance(value, list) else [value]
        argv += ["--" + name.replace("_", "-"), *map(str, values)]
    flags = re.split(" (?=--)", shlex.join(sc.translate(argv=argv, release=source).argv))
    chance.shuffle(flags)
    cut = chance.randrange(1, len(flags))
    return chance.choice(SHAPES).format(" ".join(flags[:cut]), " ".join(flags[cut:])) + "\n"


def resolved(script):
    stub = "python() { printf '%s\\0' \"${@:3}\"; }\n"
    words = subprocess.check_output(["bash", "-c", stub + script], text=True).split("\0")[:-1]
    with mock.patch.dict(os.environ):
        args = prepare_server_args(words)
        if not hasattr(args, "resolve_once"):
            return args
        from sglang.srt.arg_groups.overrides import resolving_view

        args.resolve_once()
        return resolving_view(args)


def sizes_in(state):
    graphs = getattr(state, "cuda_graph_config", None)
    has_dp = getattr(state, "enable_dp_attention", False)
    width = getattr(state, "attn_dp_size", None) or (state.dp_size if has_dp else 1)
    return state.tp_size, width, graphs.decode.max_bs if graphs else state.cuda_graph_max_bs


@pytest.mark.parametrize("source", RECORDS)
def test_a_fixed_command_resolves_as_the_original_did(source, tmp_path, capsys):
    chance, path, model = random.Random(source), tmp_path / "a.sh", models.saved(weights=False)
    compared = 0
    for features in SINGLES + chance.sample(PAIRS, 45):
        options = {name: value for each in features for name, value in FEATURES[each].items()}
        options |= {"model_path": model, "tp_size": 2, "cuda_graph_max_bs": chance.choice([8, 16])}
        if options.get("speculative_algorithm") == "EAGLE3":
            options["speculative_draft_model_path"] = model
        before = recorded(RECORDS[source], features)
        unaided = turned_off(features)
        if REFUSED in (before, unaided):
            continue
        path.write_text(script_for(chance, options, source))
        status = main(["check", str(path), "--fix", "--format=json", f"--written-for={source}"])
        skipped = json.loads(capsys.readouterr().out)["not_checked"]
        if status or any("command(s)" in reason for reason in skipped):
            continue  # it has said that the script needs more
        state, script = resolved(path.read_text()), path.read_text()
        now = off_in(state, options)
        # More is off only where the release insists.
        assert before <= now <= before | unaided, script
        assert sizes_in(state) == (2, options.get("dp_size", 1), options["cuda_graph_max_bs"]), (
            script
        )
        compared += 1
    assert compared > 15
