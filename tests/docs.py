"""The Python examples of the README and the docs."""

import re

_NEEDS = {
    "a server": re.compile(r"sc\.(launch|launch_target|connect)\("),
    "sglang": re.compile(r"load_target\(|server_args\(|target\.|symbol\("),
}


def examples_in(root, needing_sglang, needing_a_server=False):
    wanted = "a server" if needing_a_server else "sglang" if needing_sglang else None
    for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        for code in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
            if next((need for need in _NEEDS if _NEEDS[need].search(code)), None) == wanted:
                yield page.name, code
