"""The Python examples of the README and the docs."""

import re

_NEEDS_SGLANG = re.compile(r"load_target\(|server_args\(|target\.")


def examples_in(root, needing_sglang):
    for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        for code in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
            if bool(_NEEDS_SGLANG.search(code)) == needing_sglang:
                yield page.name, code
