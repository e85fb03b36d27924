"""Water hammer in a leaking transmission main after valve closure, method of characteristics."""

import numpy as np
from numba import njit

GRAV = 9.81
HVAP = -10.1  # vapour pressure head, m


@njit
def steady(h, q, r, hres, q0):
    h[0] = hres
    q[0] = q0
    for i in range(1, len(h)):
        q[i] = q0
        h[i] = h[i - 1] - r[i - 1] * q0 * abs(q0)


@njit
def valve(t, tclose):
    # two-stage closure: 80 % in the first quarter of the stroke time
    if t >= tclose:
        return 0.0
    if t < 0.25 * tclose:
        return 1.0 - 3.2 * t / tclose
    return 0.2 * (tclose - t) / (0.75 * tclose)


@njit
def moc(z, b, r, leak, hres, q0, tclose, dt, nt):
    n = len(z)
    h = np.empty(n)
    q = np.empty(n)
    cp = np.zeros(n)
    cm = np.zeros(n)
    steady(h, q, r, hres, q0)
    cv0 = q0 * q0 / (2.0 * (h[n - 1] - z[n - 1]))
    hmax = h.copy()
    hmin = h.copy()
    trace = np.empty(nt)

    for it in range(nt):
        # C+ and C- lines
        for i in range(1, n):
            cp[i] = h[i - 1] + q[i - 1] * (b[i - 1] - r[i - 1] * abs(q[i - 1]))
        for i in range(n - 1):
            cm[i] = h[i + 1] - q[i + 1] * (b[i] - r[i] * abs(q[i + 1]))

        # interior nodes
        for i in range(1, n - 1):
            p = h[i] - z[i]
            ql = 0.0
            if p > 0.0:
                ql = leak[i] * np.sqrt(p)
            q[i] = (cp[i] - cm[i]) / (b[i - 1] + b[i])
            h[i] = cp[i] - b[i - 1] * (q[i] + 0.5 * ql)
            if h[i] < z[i] + HVAP:
                h[i] = z[i] + HVAP

        # reservoir upstream, valve downstream
        h[0] = hres
        q[0] = (hres - cm[0]) / b[0]
        cv = cv0 * valve((it + 1) * dt, tclose) ** 2
        bb = b[n - 2]
        q[n - 1] = -bb * cv + np.sqrt((bb * cv) ** 2 + 2.0 * cv * max(cp[n - 1] - z[n - 1], 0.0))
        h[n - 1] = cp[n - 1] - bb * q[n - 1]

        # envelopes
        for i in range(n):
            if h[i] > hmax[i]:
                hmax[i] = h[i]
            if h[i] < hmin[i]:
                hmin[i] = h[i]
        trace[it] = h[n - 1]
    return hmax, hmin, trace


@njit
def overstress(hmax, z, rating):
    # worst node, number of stretches over the pipe rating, longest of them
    n = len(z)
    iworst = np.argmax(hmax - z)
    nrun = 0
    longest = 0
    i = 0
    while i < n:
        j = i
        while j < n and hmax[j] - z[j] > rating:
            j += 1
        if j > i:
            nrun += 1
            longest = max(longest, j - i)
        i = j + 1
    return iworst, nrun, longest


def make(rng):
    n, dx, a = 6001, 2.0, 1050.0
    x = dx * np.arange(n)
    z = 40.0 - 0.003 * x + 9.0 * np.sin(x / 700.0) + np.cumsum(rng.normal(0.0, 0.03, n))
    d = np.where(x[:-1] < 7000.0, 0.9, 0.8)
    area = 0.25 * np.pi * d * d
    f = rng.uniform(0.014, 0.018, n - 1)
    leak = rng.exponential(2e-7, n)
    return z, a / (GRAV * area), f * dx / (2.0 * GRAV * d * area * area), leak, dx / a


def run(z, b, r, leak, dt):
    hmax, hmin, trace = moc(z, b, r, leak, 130.0, 0.55, 12.0, dt, 14000)
    iworst, nrun, longest = overstress(hmax, z, 190.0)
    return hmax, hmin, trace, iworst, nrun, longest
