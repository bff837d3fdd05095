"""Algorithms that ops lower to, written as stages and loops so that no backend knows them."""
