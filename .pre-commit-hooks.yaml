- id: sglang-compat
  name: sglang-compat
  description: Finds options, flags, variables and imports that break on an SGLang release.
  # The whole tree, since a config and the command that loads it are in different files.
  entry: sglang-compat check .
  language: python
  pass_filenames: false
