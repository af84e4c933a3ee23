"""Target models for speculative-decoding trainers, on the stock `ModelRunner`."""
