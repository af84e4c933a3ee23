"""The processes of a launched server: the caller, a supervisor, and SGLang below it."""
