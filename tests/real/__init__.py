import os

import sglang_compat as sc

# For attention_backend="triton". It must be set before Triton is imported, and the oldest releases
# do not import with it.
if sc.get_release().since("0.5.12"):
    os.environ["TRITON_INTERPRET"] = "1"
