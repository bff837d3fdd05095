"""Sorting, and searching what is sorted."""
