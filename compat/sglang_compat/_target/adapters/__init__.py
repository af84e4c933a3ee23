"""The parts of SGLang that differ between releases, each chosen by inspection."""
