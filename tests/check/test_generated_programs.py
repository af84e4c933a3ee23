"""Seeded programs launch the same before and after `--fix`."""

import random

import pytest

from tests.check.conftest import checked
from tests.check.launches import assert_same_launches

LAUNCH = "python -m sglang.launch_server --model m"
OPTIONS = [
    ("tp_size", 8),
    ("tp_size", 4),
    ("dp_size", 4),
    ("dp_size", 2),
    ("enable_dp_attention", True),
    ("enable_ep_moe", True),
    ("cuda_graph_max_bs", 8),
    ("cuda_graph_max_bs", 16),
    ("port", 1),
]

# @1, @2 and @3 are groups of options, written in the form that the letter before them names.
SHELL = [
    "$L s@1 s@2 s@3",
    "$L s@1 \\\n  s@2 \\\n  s@3 2>&1",
    'A=(s@1)\nA+=(s@2)\n$L "${A[@]}" s@3',
    'A=(\n  s@1\n  s@2 # why\n)\n$L "${A[@]}"\n$L "${A[@]}" s@3',
    'A=($L s@1)\nif [ -n "$WIDE" ]; then\n  A+=(s@2)\nelse\n  A+=(s@3)\nfi\n"${A[@]}"',
    'A=(s@1)\n[ -n "$WIDE" ] && A+=(s@2)\n$L s@3 "${A[@]}"',
    'A=(s@1)\nif [ -n "$WIDE" ]; then A=(s@2); fi\n$L s@3 "${A[@]}"',
    'A=(s@1)\n$L "${A[@]}"\nA+=(s@2)\n$L "${A[@]}" s@3',
    'A=(s@1)\nfor n in 1 2; do\n  $L "${A[@]}" s@3\n  A+=(s@2)\ndone',
    'A="s@1"\nA="$A s@2"\n$L $A s@3',
    'A="$L s@1"\nA+=" s@2"\neval "$A s@3"',
    'A="s@1"\nB="$A s@2"\n$L $A\n$L $B s@3',
    'case "$WIDE" in\n  1) A="s@1" ;;\n  *) A="s@2" ;;\nesac\n$L $A s@3',
    "$L s@1 ${WIDE:+s@2} s@3",
    'go() {\n  $L s@1 "$@"\n}\ngo s@2\ngo s@3',
    'go() {\n  $L s@1 "${A[@]}"\n}\nA=(s@2)\ngo\nA=(s@3)\ngo',
    'A=(s@1)\nmore() { A+=(s@2); }\n[ -n "$WIDE" ] && more\n$L "${A[@]}" s@3',
    'more() { A+=(s@2); }\nA=(s@1)\nmore\n$L "${A[@]}" s@3',
    'A=(s@1)\ngo() { $L "${A[@]}" s@3; }\ngo\nA=(s@2)\ngo',
    'wrap() { "$@" s@2; }\nwrap $L s@1',
    "bash <<EOF\n$L s@1 \\\\\n  s@2\n$L s@3\nEOF",
    "bash -c '$L s@1 s@2'; $L s@3",
    '$L s@1 $(echo "s@2")',
    'A="s@1\n  s@2"\n$L $A s@3',
    'A=(s@1 s@2)\n[[ "${A[*]}" == *--cuda-graph-max-bs\\ * ]] && A+=(--port 7)\n$L "${A[@]}"',
]
SHELL_VARIABLES = [
    "",
    "export V1=/a\n",
    "export V1=/a\n$L\nexport V2=/b\n",
    'if [ -n "$WIDE" ]; then\n  export V1=/a\nelse\n  export V2=/b\nfi\n',
    "V1=/a $L\nV2=/b $L\n",
    "export V1=/a\nunset V2\n",
    "f() { export V1=/a; }\ng() { export V2=/b; }\nf\n",
    'V1=/a\nexport V2\n$L --download-dir "$V2"x\n',
]
PYTHON = [
    "subprocess.run([*'$L'.split(), l@1 l@2 l@3])",
    "c = [$W, l@1]\nc += [l@2]\nc.extend([l@3])\nsubprocess.run(c)",
    "c = [$W, l@1]\nif WIDE:\n    c += [l@2]\nelse:\n    c = c + [l@3]\nsubprocess.run(c)",
    "c = [$W, l@1]\nsubprocess.run(c + [l@2])\nsubprocess.run([*c, l@3])",
    "c = [$W, l@1]\nd = c\nd += [l@2]\nsubprocess.run(c)",
    "c = [$W, l@1]\ndef more(words):\n    words += [l@2]\nmore(c)\nsubprocess.run(c)",
    "c = [$W, l@1]\ndef more():\n    c.extend([l@2])\nif WIDE:\n    more()\nsubprocess.run(c)",
    "def go():\n    subprocess.run(c + [l@3])\nc = [$W, l@1]\ngo()\nc = [$W, l@2]\ngo()",
    "def more():\n    c.extend([l@3])\nc = [$W, l@1]\nmore()\nsubprocess.run(c)\nc = [$W, l@2]",
    "def go():\n    global c\n    c = c + [l@3]\nc = [$W, l@1]\ngo()\nsubprocess.run(c)",
    "def base():\n    return [$W, l@1]\nsubprocess.run(base() + [l@2])",
    "c = [$W, l@1]\nfor _ in range(2):\n    subprocess.run(c)\n    c += [l@2]",
    "subprocess.run([$W, l@1] + ([l@2] if WIDE else [l@3]))",
    'os.system("$L s@1 " "s@2 " "s@3")',
    'c = "$L s@1"\nif WIDE:\n    c += " s@2"\nos.system(c + " s@3")',
    'more = "s@2" if WIDE else ""\nos.system(f"$L s@1 {more} s@3")',
    'os.system("$L s@1 {}".format("s@2"))',
    'os.system("$L s@1 %s" % "s@2")',
    'os.system(" ".join(["$L", "s@1", "s@2"]))',
    'subprocess.run(shlex.split("""$L s@1\ns@2\n  s@3"""))',
    'more = "s@2"\nsubprocess.run(f"""$L s@1\n  {more}""".split())',
    "c = [$W, l@1 l@2]\nif '--cuda-graph-max-bs' in c:\n    c += ['--port', '7']\nsubprocess.run(c)",
    "sglang.Engine(k@1)",
    "o = dict(k@1)\no.update(k@2)\nsglang.Engine(**o)",
    "o = {d@1}\nif WIDE:\n    o.update({d@2})\nsglang.Engine(**o)",
    "o = {d@1}\nsglang.Engine(**{**o, d@2})\nsglang.Engine(**{d@3 **o})",
    "def go(**more):\n    sglang.Engine(**{d@1 **more})\ngo(k@2)",
    "o = {d@1}\no = o | {d@2} if WIDE else o\nsglang.Engine(**o)",
    "o = {d@1}\nfor name, value in {d@2}.items():\n    o[name] = value\nsglang.Engine(**o)",
    "functools.partial(sglang.Engine, k@1)(k@2)",
]
PYTHON_VARIABLES = [
    "",
    'os.environ["V1"] = "/a"\n',
    'if WIDE:\n    os.environ["V1"] = "/a"\nelse:\n    os.environ["V2"] = "/b"\n',
    'os.environ.setdefault("V1", "/a")\nos.environ.pop("V2", None)\n',
]


def written(form, options):
    def words(name, value):
        return ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]

    if form == "s":
        return " ".join(word for option in options for word in words(*option))
    if form == "l":
        return "".join(f'"{word}", ' for option in options for word in words(*option))
    item = "{}={}, " if form == "k" else '"{}": {}, '
    return "".join(item.format(*option) for option in dict(options).items())


def generate(chance, shape, variables):
    text = chance.choice(variables) + shape + "\n"
    # Most programs give each option once, or few fixes would be tried.
    pool = chance.sample(OPTIONS, chance.randint(3, 6))
    pool = pool if chance.random() < 0.3 else list(dict(pool).items())
    for group in "123":
        options = [pool.pop() for _ in range(min(len(pool), chance.randint(1, 2)))] or [("port", 2)]
        for form in "slkd":
            text = text.replace(f"{form}@{group}", written(form, options))
    for name in ("V1", "V2"):
        text = text.replace(name, chance.choice(["SGL_DG_CACHE_DIR"] * 2 + ["SGLANG_DG_CACHE_DIR"]))
    return text.replace("$L", LAUNCH).replace("$W", repr(LAUNCH.split())[1:-1])


@pytest.mark.parametrize(
    ("kind", "shapes", "variables", "head", "each"),
    [
        ("shell", SHELL, SHELL_VARIABLES, "", 12),
        (
            "python",
            PYTHON,
            PYTHON_VARIABLES,
            "import functools, os, shlex, subprocess, sglang\n",
            30,
        ),
    ],
    ids=["shell", "python"],
)
def test_a_fix_never_changes_what_is_launched(kind, shapes, variables, head, each):
    chance, changed = random.Random(0), 0
    for shape in shapes * each:
        before = head + generate(chance, shape, variables)
        result = checked(kind, before)
        if result.fixed is not None:
            changed += 1
            is_clean = not result.remaining
            assert_same_launches(kind, before, result.fixed, is_clean)
    assert changed > len(shapes) * each / 3
