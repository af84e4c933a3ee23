"""Starts SGLang's own server or engine, and supervises it."""
