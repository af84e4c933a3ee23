"""Finds out what a build accepts, from its source or by importing it."""
