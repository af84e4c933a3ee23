"""What every folder needs: errors, redaction, and reading files."""
