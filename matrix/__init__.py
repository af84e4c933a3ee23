"""The version matrix: real SGLang releases on a CPU, and the files generated from them."""
