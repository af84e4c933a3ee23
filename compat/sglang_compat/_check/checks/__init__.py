"""Each file here is one check. `registry.py` finds it, so it is named nowhere else."""
