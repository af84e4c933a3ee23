"""What options, flags and variables mean in each release, and their translation."""
