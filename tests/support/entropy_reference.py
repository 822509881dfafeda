"""MXNet's entropy calibration, from its description, on the raw values. Exact zeros are left out, as mpconvert does."""

import numpy as np

BINS = 8001


def smoothed(counts, epsilon=1e-4):
    empty = counts == 0
    lifted = np.where(empty, epsilon, counts - epsilon * empty.sum() / max((~empty).sum(), 1))
    return lifted / lifted.sum()


def divergence(histogram, reach, levels):
    start, stop = BINS // 2 - reach, BINS // 2 + reach + 1
    inside = histogram[start:stop]
    p = inside.copy()
    p[0] += histogram[:start].sum()
    p[-1] += histogram[stop:].sum()
    level = np.minimum(np.arange(len(p)) // (len(p) // levels), levels - 1)
    q = (np.bincount(level, inside) / np.maximum(np.bincount(level, p > 0), 1))[level] * (p > 0)
    p, q = smoothed(p), smoothed(q)
    return np.sum(p * np.log(p / q))


def entropy_search(values, levels):
    """Returns the candidate thresholds, a bin apart, and the divergence of each."""
    largest = float(np.abs(values).max())
    histogram, edges = np.histogram(values[values != 0].astype(np.float64), BINS, (-largest, largest))
    counts, reaches = histogram.astype(np.float64), np.arange(levels // 2, BINS // 2 + 1)
    return edges[BINS // 2 + reaches + 1], np.array([divergence(counts, reach, levels) for reach in reaches])
