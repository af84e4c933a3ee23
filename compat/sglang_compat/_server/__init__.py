"""Starts SGLang's own HTTP server, and talks to one of any release."""
