"""Taking a whole launch command apart."""

import pytest

import sglang_compat as sc
from sglang_compat._options.translation.command import split_command


def split(line, release="1.0.1"):
    return split_command(line.split(), sc.get_release(release))


@pytest.mark.parametrize(
    ("line", "launcher", "flags"),
    [
        ("sglang serve", "sglang serve", ""),
        ("sglang serve --tp 2", "sglang serve", "--tp 2"),
        ("/bin/sglang serve m --model-type auto", "/bin/sglang serve --model-type auto", "--model-path m"),
        ("--lora-paths sglang serve", "python -m sglang.launch_server", "--lora-paths sglang serve"),
    ],
)  # fmt: skip
def test_the_launcher_is_told_from_the_flags(line, launcher, flags):
    command = split(line)
    assert (command.launcher, command.flags) == (launcher.split(), flags.split())


def test_model_type_is_kept_from_the_release_that_added_it():
    line = "sglang serve m --model-type llm"
    assert "--model-type" in split(line, "0.5.10").launcher
    assert "--model-type" not in split(line, "0.5.9").launcher


def test_variables_in_two_places_are_refused():
    with pytest.raises(sc.UnsupportedError, match="two places") as caught:
        split("SGLANG_LOG_GC=1 env A=1 sglang serve m")
    assert caught.value.problems[0].names == ("argv",)
