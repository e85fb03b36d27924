import numpy as np
from numba import njit, prange

# Histogram gradient boosting (logistic loss), grown level by level.
BINS, DEPTH, LAMBDA = 64, 5, 1.0


@njit
def find_bin(edges, v):
    lo, hi = 0, len(edges)
    while lo < hi:
        mid = (lo + hi) // 2
        if v <= edges[mid]:
            hi = mid
        else:
            lo = mid + 1
    return lo


@njit(parallel=True)
def quantise(X, edges):
    n, m = X.shape
    out = np.empty((m, n), np.uint8)
    for i in prange(n):
        for f in range(m):
            out[f, i] = find_bin(edges[f], X[i, f])
    return out


@njit(parallel=True, fastmath=True)
def gradients(score, y, g, h):
    for i in prange(len(y)):
        p = 1.0 / (1.0 + np.exp(-score[i]))
        g[i] = p - y[i]
        h[i] = p * (1.0 - p)


@njit(parallel=True)
def histograms(codes, node, g, h, nodes):
    m, n = codes.shape
    hist = np.zeros((m, nodes, BINS, 2))
    for f in prange(m):
        for i in range(n):
            b = codes[f, i]
            hist[f, node[i], b, 0] += g[i]
            hist[f, node[i], b, 1] += h[i]
    return hist


@njit
def best_split(hist, k):
    G, H = hist[0, k, :, 0].sum(), hist[0, k, :, 1].sum()
    best, feature, threshold = -1.0, 0, 0
    for f in range(hist.shape[0]):
        gl = hl = 0.0
        for b in range(BINS - 1):
            gl += hist[f, k, b, 0]
            hl += hist[f, k, b, 1]
            gain = gl**2 / (hl + LAMBDA) + (G - gl) ** 2 / (H - hl + LAMBDA)
            if gain > best + 1e-9:
                best, feature, threshold = gain, f, b
    return feature, threshold


@njit(parallel=True)
def descend(codes, node, feature, threshold):
    for i in prange(len(node)):
        k = node[i]
        node[i] = 2 * k + (codes[feature[k], i] > threshold[k])


@njit
def fit(X, y, edges, trees, rate):
    codes = quantise(X, edges)
    n = len(y)
    score, g, h = np.zeros(n), np.empty(n), np.empty(n)
    for _ in range(trees):
        gradients(score, y, g, h)
        node = np.zeros(n, np.int32)
        for depth in range(DEPTH):
            nodes = 1 << depth
            hist = histograms(codes, node, g, h, nodes)
            feature, threshold = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
            for k in range(nodes):
                feature[k], threshold[k] = best_split(hist, k)
            descend(codes, node, feature, threshold)
        G, H = np.zeros(1 << DEPTH), np.zeros(1 << DEPTH)
        for i in range(n):
            G[node[i]] += g[i]
            H[node[i]] += h[i]
        score -= rate * (G / (H + LAMBDA))[node]
    return score


def make(rng):
    X = rng.standard_normal((100_000, 20))
    y = (X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + 0.3 * rng.standard_normal(len(X)) > 0).astype(
        np.float64
    )
    edges = np.ascontiguousarray(np.quantile(X[:5000], np.arange(1, BINS) / BINS, axis=0).T)
    return X, y, edges, 5, 0.3


def run(*args):
    return fit(*args)
