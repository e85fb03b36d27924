import numpy as np
from numba import njit, prange

# A bank of constant-velocity Kalman filters (4x4) with outlier gating and missed detections.

GATE = 13.8  # chi-square, 2 dof, 99.9 %
P0 = np.diag(np.array([25.0, 25.0, 100.0, 100.0]))


@njit(fastmath=True)
def matmul(A, B, out):
    out[:] = 0.0
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                out[i, j] += A[i, k] * B[k, j]


@njit(fastmath=True)
def predict(x, P, F, Q, work):
    x[0] += F[0, 2] * x[2]
    x[1] += F[1, 3] * x[3]
    matmul(F, P, work)
    matmul(work, F.T, P)
    P += Q


@njit(fastmath=True)
def inv2(a, b, d):
    det = a * d - b * b
    return (d / det, -b / det, a / det), det


@njit(fastmath=True)
def update(x, P, z, r, K, work):
    e0, e1 = z[0] - x[0], z[1] - x[1]
    (s00, s01, s11), det = inv2(P[0, 0] + r, P[0, 1], P[1, 1] + r)
    nis = s00 * e0 * e0 + 2.0 * s01 * e0 * e1 + s11 * e1 * e1
    if nis > GATE:
        return False, 0.0
    for i in range(4):
        K[i, 0] = P[i, 0] * s00 + P[i, 1] * s01
        K[i, 1] = P[i, 0] * s01 + P[i, 1] * s11
        x[i] += K[i, 0] * e0 + K[i, 1] * e1
    matmul(K, P[:2], work)
    P -= work
    for i in range(4):
        for j in range(i):
            P[i, j] = P[j, i] = 0.5 * (P[i, j] + P[j, i])
    return True, -0.5 * (nis + np.log(det)) - np.log(2.0 * np.pi)


@njit(parallel=True, fastmath=True)
def filter_bank(z, detected, F, Q, r):
    n_tracks, n_scans, _ = z.shape
    states = np.empty((n_tracks, n_scans, 4))
    loglik = np.zeros(n_tracks)
    used = np.zeros(n_tracks, np.int64)
    for n in prange(n_tracks):
        x = np.zeros(4)
        x[:2] = z[n, 0]
        P = P0.copy()
        K = np.empty((4, 2))
        work = np.empty((4, 4))
        states[n, 0] = x
        for t in range(1, n_scans):
            predict(x, P, F, Q, work)
            if detected[n, t]:
                accepted, ll = update(x, P, z[n, t], r[n], K, work)
                if accepted:
                    loglik[n] += ll
                    used[n] += 1
            states[n, t] = x
    return states, loglik, used


def make(rng):
    n, scans, dt = 1500, 300, 0.5
    F = np.eye(4) + dt * np.eye(4, k=2)
    Q = 0.5 * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))
    vel = rng.normal(0, 6, (n, 1, 2)) + np.cumsum(rng.normal(0, 0.4, (n, scans, 2)), axis=1)
    sigma = rng.uniform(1, 4, n)
    z = rng.uniform(-1e3, 1e3, (n, 1, 2)) + dt * np.cumsum(vel, axis=1)
    z += sigma[:, None, None] * rng.normal(size=z.shape)
    clutter = rng.random((n, scans)) < 0.02
    clutter[:, :5] = False
    z[clutter] += rng.normal(0, 80, (clutter.sum(), 2))
    return z, rng.random((n, scans)) < 0.9, F, Q, sigma**2


def run(z, detected, F, Q, r):
    return filter_bank(z, detected, F, Q, r)
