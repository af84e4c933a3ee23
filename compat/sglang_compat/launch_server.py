"""`python -m sglang_compat.launch_server`, in place of `python -m sglang.launch_server`."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
