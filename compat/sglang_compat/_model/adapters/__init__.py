"""The parts of a forward pass that differ between releases, each chosen by inspection."""
