import numpy as np
from numba import njit

# Chemical engineering: separating two solutes on a preparative chromatography column. 1-D transport
# with a van Leer limiter, competitive Langmuir adsorption, a solvent gradient and Heun steps.


@njit
def transport(c, inlet, velocity, dispersion, dz):
    padded = np.empty(c.size + 3)
    padded[:2] = inlet
    padded[2:-1] = c
    padded[-1] = c[-1]
    jump = padded[1:] - padded[:-1]
    left, right = jump[:-1], jump[1:]
    slope = (left * np.abs(right) + np.abs(left) * right) / (np.abs(left) + np.abs(right) + 1e-30)
    flux = velocity * (padded[1:-1] + 0.5 * slope)
    flux = flux - dispersion * right / dz
    flux[0] = velocity * inlet  # Danckwerts condition
    return (flux[:-1] - flux[1:]) / dz


@njit
def rates(ca, cb, qa, qb, retention, feed_a, feed_b, column):
    velocity, dispersion, dz, phase_ratio, k_transfer = column
    crowding = 1.0 + 0.04 * ca + 0.07 * cb
    dqa = k_transfer * (1.2 * retention * ca / crowding - qa)
    dqb = k_transfer * (2.6 * retention * cb / crowding - qb)
    dca = transport(ca, feed_a, velocity, dispersion, dz) - phase_ratio * dqa
    dcb = transport(cb, feed_b, velocity, dispersion, dz) - phase_ratio * dqb
    return dca, dcb, dqa, dqb


@njit
def elute(packing, column, feed, t_inject, dt, nsteps):
    velocity, dz = column[0], column[2]
    n = packing.size
    z = (np.arange(n) + 0.5) * dz
    ca, cb = np.zeros(n), np.zeros(n)
    qa, qb = np.zeros(n), np.zeros(n)
    outlet = np.zeros((nsteps, 2))
    loading = 0.0

    for step in range(nsteps):
        t = step * dt
        feed_a = feed[0] if t < t_inject else 0.0
        feed_b = feed[1] if t < t_inject else 0.0

        # the modifier is not retained, so its ramp travels with the liquid
        modifier = 0.02 * (t - t_inject - z / velocity)
        modifier = np.minimum(np.maximum(modifier, 0.0), 0.6)
        retention = packing * np.exp(-2.0 * modifier)

        ka, kb, la, lb = rates(ca, cb, qa, qb, retention, feed_a, feed_b, column)
        ca1 = ca + dt * ka
        cb1 = cb + dt * kb
        qa1 = qa + dt * la
        qb1 = qb + dt * lb
        ka, kb, la, lb = rates(ca1, cb1, qa1, qb1, retention, feed_a, feed_b, column)
        ca = 0.5 * (ca + ca1 + dt * ka)
        cb = 0.5 * (cb + cb1 + dt * kb)
        qa = 0.5 * (qa + qa1 + dt * la)
        qb = 0.5 * (qb + qb1 + dt * lb)

        loading = max(loading, np.max(qa + qb))
        outlet[step, 0] = ca[-1]
        outlet[step, 1] = cb[-1]
    return outlet, loading


@njit
def choose_cut(outlet, dt, purity):
    a = np.cumsum(outlet[:, 0]) * dt
    b = np.cumsum(outlet[:, 1]) * dt
    pure = a / (a + b + 1e-12)
    recovery = a / a[-1]
    recovery = np.where(pure >= purity, recovery, 0.0)
    cut = np.argmax(recovery)
    peaks = np.array([np.argmax(outlet[:, 0]) * dt, np.argmax(outlet[:, 1]) * dt])
    return cut * dt, recovery[cut], peaks


def make(rng):
    n, length, velocity = 1000, 10.0, 0.5
    dz = length / n
    packing = 1.0 + 0.03 * rng.standard_normal(n)
    column = (velocity, 4e-4, dz, 0.5, 15.0)
    return packing, column, np.array([5.0, 4.0]), 3.0, 0.01, 4500


def run(packing, column, feed, t_inject, dt, nsteps):
    outlet, loading = elute(packing, column, feed, t_inject, dt, nsteps)
    cut, recovery, peaks = choose_cut(outlet, dt, 0.99)
    return outlet, loading, cut, recovery, peaks
