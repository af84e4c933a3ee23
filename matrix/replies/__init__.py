"""What each release answers to one fixed set of requests, and how the answers differ."""
