"""The ops behind `gorg.linalg`. Each expands to other ops, so no backend knows of them."""
