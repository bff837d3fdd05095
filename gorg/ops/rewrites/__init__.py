"""Formulas that are replaced by forms with more accurate values or derivatives."""
