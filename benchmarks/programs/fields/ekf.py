import numpy as np
from numba import njit, prange

# Extended Kalman filter for many radar tracks (range and bearing), with gating and missed
# detections.


@njit(cache=False)
def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


@njit(cache=False)
def motion_model(dt, q):
    F = np.eye(4)
    F[0, 2] = F[1, 3] = dt
    G = np.array([[0.5 * dt**2, 0.0], [0.0, 0.5 * dt**2], [dt, 0.0], [0.0, dt]])
    return F, q * (G @ G.T)


@njit(cache=False)
def observe(x):
    r2 = x[0] ** 2 + x[1] ** 2
    r = np.sqrt(r2)
    H = np.zeros((2, 4))
    H[0, 0], H[0, 1] = x[0] / r, x[1] / r
    H[1, 0], H[1, 1] = -x[1] / r2, x[0] / r2
    return np.array([r, np.arctan2(x[1], x[0])]), H


@njit(cache=False)
def update(x, P, z, R, gate):
    expected, H = observe(x)
    y = z - expected
    y[1] = wrap(y[1])
    S = H @ P @ H.T + R
    det = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
    S_inv = np.array([[S[1, 1], -S[0, 1]], [-S[1, 0], S[0, 0]]]) / det
    nis = y @ S_inv @ y
    if nis > gate:
        return x, P, 0.0
    K = P @ H.T @ S_inv
    return x + K @ y, (np.eye(4) - K @ H) @ P, -0.5 * (nis + np.log(det)) - np.log(2 * np.pi)


@njit(parallel=True, cache=False)
def filter_tracks(meas, seen, R, dt, q):
    n_tracks, n_scans, _ = meas.shape
    F, Q = motion_model(dt, q)
    states = np.zeros((n_tracks, n_scans, 4))
    loglik = np.zeros(n_tracks)
    for i in prange(n_tracks):
        r, theta = meas[i, 0, 0], meas[i, 0, 1]
        x = np.array([r * np.cos(theta), r * np.sin(theta), 0.0, 0.0])
        P = np.diag(np.array([900.0, 900.0, 400.0, 400.0]))
        states[i, 0] = x
        for k in range(1, n_scans):
            x = F @ x
            P = F @ P @ F.T + Q
            if seen[i, k]:
                x, P, ll = update(x, P, meas[i, k], R, 16.0)
                loglik[i] += ll
            states[i, k] = x
    return states, loglik


def make(rng):
    n, scans = 300, 80
    angle = rng.uniform(-np.pi, np.pi, (n, 1))
    vel = rng.normal(0, 10, (n, 1, 2)) + rng.normal(0, 0.3, (n, scans, 2)).cumsum(axis=1)
    pos = 5000 * np.stack([np.cos(angle), np.sin(angle)], axis=2) + vel.cumsum(axis=1)
    meas = np.stack(
        [np.hypot(pos[..., 0], pos[..., 1]), np.arctan2(pos[..., 1], pos[..., 0])], axis=2
    )
    sigma = np.array([8.0, 0.004])
    return (
        meas + sigma * rng.standard_normal(meas.shape),
        rng.random((n, scans)) < 0.9,
        np.diag(sigma**2),
    )


def run(meas, seen, R):
    return filter_tracks(meas, seen, R, 1.0, 0.09)
