import numpy as np
from numba import njit

# Adaptive noise cancelling on a sensor array: RLS against NLMS per channel, samples stored (time,
# channel).


@njit(fastmath=True)
def push(line, sample):
    for k in range(len(line) - 1, 0, -1):
        line[k] = line[k - 1]
    line[0] = sample


@njit(fastmath=True)
def dot(a, b):
    acc = 0.0
    for k in range(len(a)):
        acc += a[k] * b[k]
    return acc


@njit(fastmath=True)
def rls_update(w, P, u, err, lam, Pu):
    m = len(w)
    for i in range(m):
        Pu[i] = dot(P[i], u)
    denom = lam + dot(u, Pu)
    for i in range(m):
        gain = Pu[i] / denom
        w[i] += gain * err
        for j in range(i + 1):
            P[i, j] = (P[i, j] - gain * Pu[j]) / lam
            P[j, i] = P[i, j]


@njit(fastmath=True)
def rls_cancel(primary, reference, lam, weights, cleaned):
    nt, nch = primary.shape
    taps = weights.shape[1]
    Pu = np.empty(taps)
    for ch in range(nch):
        w = weights[ch]
        P = 100.0 * np.eye(taps)
        u = np.zeros(taps)
        for t in range(nt):
            push(u, reference[t, ch])
            err = primary[t, ch] - dot(w, u)
            rls_update(w, P, u, err, lam, Pu)
            cleaned[t, ch] = err


@njit(fastmath=True)
def nlms_cancel(primary, reference, mu, weights, cleaned):
    nt, nch = primary.shape
    taps = weights.shape[1]
    for ch in range(nch):
        u = np.zeros(taps)
        for t in range(nt):
            push(u, reference[t, ch])
            err = primary[t, ch] - dot(weights[ch], u)
            step = mu * err / (0.1 + dot(u, u))
            for k in range(taps):
                weights[ch, k] += step * u[k]
            cleaned[t, ch] = err


def make(rng):
    nt, nch = 4000, 64
    reference = rng.standard_normal((nt, nch))
    primary = 0.2 * np.sin(np.outer(np.arange(nt), rng.uniform(0.02, 0.2, nch)))
    for ch in range(nch):
        primary[:, ch] += np.convolve(reference[:, ch], rng.normal(size=8) * 0.7 ** np.arange(8))[
            :nt
        ]
    return primary, reference


def run(primary, reference):
    w_rls, w_lms = np.zeros((2, primary.shape[1], 8))
    by_rls, by_lms = np.empty_like(primary), np.empty_like(primary)
    rls_cancel(primary, reference, 0.998, w_rls, by_rls)
    nlms_cancel(primary, reference, 0.1, w_lms, by_lms)
    return by_rls, by_lms, w_rls, w_lms
