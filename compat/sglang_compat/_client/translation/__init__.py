"""Gives requests and replies the same meaning on every release. The client and the layer share it.

What it has translated passes through it again unchanged. Only `Reshaper` must run once.
"""
