"""Checks that refuse a model whose hidden states would be wrong."""
