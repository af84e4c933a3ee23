"""Every module, name and signature of every catalogued release, and where each name went."""
