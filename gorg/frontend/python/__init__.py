"""Ordinary Python under a trace."""
