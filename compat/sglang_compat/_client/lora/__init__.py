"""LoRA adapters: the calls, and the form in which SGLang gives one its true effect."""
