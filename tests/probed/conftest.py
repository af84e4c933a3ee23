"""Here SGLang believes that it has an H100, and resolves `ServerArgs` as it would there."""

import os

import gpu_probes

import sglang_compat as sc

# Before the import, as a user's process would have them. test_variables.py looks at the result.
os.environ.update(
    SGL_DG_CACHE_DIR="/cache/of/deep-gemm", SGLANG_DISABLE_TP_MEMORY_INBALANCE_CHECK="1"
)
sc.apply_env()
gpu_probes.import_sglang_on_h100()
