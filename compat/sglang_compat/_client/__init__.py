"""Calls to an SGLang server of any release. Nothing here imports SGLang."""
