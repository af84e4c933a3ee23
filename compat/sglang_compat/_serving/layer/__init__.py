"""The layer inside every server and engine that this library starts. `entry.py` puts it there."""
