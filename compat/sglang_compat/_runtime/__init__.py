"""The installed SGLang: its environment, `ServerArgs` and `Engine`."""
