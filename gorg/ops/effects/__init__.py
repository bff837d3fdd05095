"""Ops that print, check or update, beside passing a value on."""
