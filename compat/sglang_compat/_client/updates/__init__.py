"""Weight updates: what a valid one is, and how a client sends it."""
