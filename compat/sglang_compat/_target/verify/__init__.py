"""`sglang-compat verify`: a target against Transformers, on the user's own hardware."""
