"""What single model families need: their hooks, and repairs of what SGLang gets wrong."""
