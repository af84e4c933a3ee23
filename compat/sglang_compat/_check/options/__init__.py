"""How a release reads a set of options, where it differs, and how to write the cure."""
