"""Images and sound."""

from typing import Any

import numpy as np

from benchmarks.wide.workload import Array, Draw, integers, normal, uniform, workload


def _pixels(*shape: int) -> Draw:
    return integers(*shape, below=256, dtype=np.uint8)


_TO_YCBCR = [[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]]


@workload(_pixels(720, 1280, 3), slack=1)
def colour_transform(xp: Any, image: Array) -> Array:
    matrix = xp.array(_TO_YCBCR, xp.float32)
    converted = image.astype(xp.float32) @ matrix.T + xp.array([0, 128, 128], xp.float32)
    return xp.clip(xp.round(converted), 0, 255).astype(xp.uint8)


@workload(_pixels(600, 800, 3), slack=1)
def bilinear_resize(xp: Any, image: Array) -> Array:
    y = xp.linspace(0, 599, 345)
    x = xp.linspace(0, 799, 460)
    top = xp.minimum(y.astype(int), 598)
    left = xp.minimum(x.astype(int), 798)
    down = (y - top)[:, None, None]
    across = (x - left)[:, None]
    rows = image[top] * (1 - down) + image[top + 1] * down
    return (rows[:, left] * (1 - across) + rows[:, left + 1] * across + 0.5).astype(xp.uint8)


@workload(_pixels(1080, 1920))
def morphological_gradient(xp: Any, image: Array) -> Array:
    height, width = image.shape
    padded = xp.pad(image, 1, mode="reflect")
    shifted = xp.stack([padded[i : i + height, j : j + width] for i in range(3) for j in range(3)])
    return shifted.max(axis=0) - shifted.min(axis=0)


@workload(_pixels(1200, 1600))
def demosaic(xp: Any, bayer: Array) -> Array:
    green = (bayer[0::2, 1::2].astype(xp.uint16) + bayer[1::2, 0::2]) // 2
    half = xp.stack([bayer[0::2, 0::2], green.astype(xp.uint8), bayer[1::2, 1::2]], axis=-1)
    return half.repeat(2, axis=0).repeat(2, axis=1)


@workload(uniform(768, 1024, dtype=np.float32))
def edge_directions(xp: Any, image: Array) -> Array:
    dy, dx = xp.gradient(image)
    return xp.hypot(dx, dy), xp.arctan2(dy, dx)


@workload(normal(480, 640, scale=40, dtype=np.float32), normal(8, 8, dtype=np.float32))
def block_transform(xp: Any, image: Array, basis: Array) -> Array:
    blocks = image.reshape(60, 8, 80, 8).swapaxes(1, 2)
    spectra = basis @ blocks @ basis.T
    shrunk = xp.sign(spectra) * xp.maximum(xp.abs(spectra) - 10, 0)
    return (basis.T @ shrunk @ basis).swapaxes(1, 2).reshape(480, 640)


@workload(normal(160_000, dtype=np.float32), uniform(80, 201, dtype=np.float32))
def mel_features(xp: Any, sound: Array, filters: Array) -> Array:
    emphasised = sound[1:] - 0.97 * sound[:-1]
    frames = emphasised[160 * xp.arange(997)[:, None] + xp.arange(400)]
    power = xp.abs(xp.fft.rfft(frames * xp.hanning(400).astype(xp.float32))) ** 2
    return xp.log10(filters @ power.T + 1e-6)


@workload(lambda rng: rng.integers(-30_000, 30_000, (441_000, 2), np.int16), slack=1)
def mu_law(xp: Any, stereo: Array) -> Array:
    mono = stereo.mean(axis=1)
    mono = mono / xp.abs(mono).max()
    companded = xp.sign(mono) * xp.log1p(255 * xp.abs(mono)) / xp.log(256)
    return ((companded + 1) * 127.5).astype(xp.uint8)


@workload(normal(500, 310, scale=0.3, dtype=np.float32), differentiated=(0,))
def total_variation_gradient(xp: Any, image: Array) -> Array:
    dy = image[1:, :-1] - image[:-1, :-1]
    dx = image[:-1, 1:] - image[:-1, :-1]
    return xp.sqrt(dx**2 + dy**2 + 1e-4).sum()
