"""Chooses the edits that can be shown to be safe. When in doubt, a file is left as it is."""
