"""Convolution and pooling from their definitions, one window at a time."""

import numpy as np


def _windows(sizes, taps, stride, padding, dilation):
    """The number along each axis; then for each, its index, and its places and taps in range."""
    settings = [np.broadcast_to(x, len(taps)) for x in (stride, padding, dilation)]
    axes = []
    for size, k, s, p, d in zip(sizes, taps, *settings, strict=True):
        starts = range(-p, size + p - d * (k - 1), s)
        every = (start + d * np.arange(k) for start in starts)
        axes.append(
            [(h[(h >= 0) & (h < size)], np.flatnonzero((h >= 0) & (h < size))) for h in every]
        )
    counts = tuple(map(len, axes))
    parts = (
        zip(*(a[k] for a, k in zip(axes, i, strict=True)), strict=True) for i in np.ndindex(counts)
    )
    return counts, [
        (index, np.ix_(*places), np.ix_(*own))
        for index, (places, own) in zip(np.ndindex(counts), parts, strict=True)
    ]


def conv(x, w, stride=1, padding=0, dilation=1, groups=1):
    counts, windows = _windows(x.shape[2:], w.shape[2:], stride, padding, dilation)
    y, axes = np.zeros((len(x), len(w), *counts), x.dtype), list(range(1, x.ndim))
    for index, places, taps in windows:
        pairs = zip(
            np.split(x[..., *places], groups, 1), np.split(w[..., *taps], groups), strict=True
        )
        y[..., *index] = np.concat([np.tensordot(a, b, (axes, axes)) for a, b in pairs], 1)
    return y


def pool(reduction, x, taps, stride, padding=0, dilation=1):
    counts, windows = _windows(x.shape[-len(taps) :], taps, stride, padding, dilation)
    y = np.zeros(x.shape[: -len(taps)] + counts, x.dtype)
    for index, places, _ in windows:
        y[..., *index] = reduction(x[..., *places], tuple(range(-len(taps), 0)))
    return y
