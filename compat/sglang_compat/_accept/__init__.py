"""A draft's accept length: what SGLang reaches, and what the draft should reach."""
