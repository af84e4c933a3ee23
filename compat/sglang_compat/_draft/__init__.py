"""Drafts: what one was trained to do, and whether a release serves it so."""
