"""The ops behind `gorg.linalg`."""
