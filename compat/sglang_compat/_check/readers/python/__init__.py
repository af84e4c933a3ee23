"""The facts of Python code. The way in is `statements.py`."""
