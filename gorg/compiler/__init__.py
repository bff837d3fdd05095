"""From a graph to an executable: freeze its types, lower it to stages, hand it to a backend."""
