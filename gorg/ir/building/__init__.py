"""The classes that `builder.Builder` extends."""
