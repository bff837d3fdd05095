"""Discrete Fourier transforms, which `gorg.fft` is built from."""
