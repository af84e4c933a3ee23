"""Finds and fixes what breaks in a user's files, without running any of them.

`readers` turn a file into `facts`, the registered `checks` judge them for one release, and `fixes`
edit the file where that can be shown to be safe.
"""
