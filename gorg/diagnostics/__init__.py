"""From an error's fields to its message: the user's call, provenance, hints and advice."""
