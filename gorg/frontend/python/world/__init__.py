"""All that a traced function reads and changes, beyond its own names."""
