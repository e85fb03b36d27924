import numpy as np
from numba import njit

# Rain soaking into soil columns: mixed-form Richards equation, Picard iteration, Thomas solve (cm,
# hours).


@njit
def van_genuchten(psi, soil):
    """Water content, specific capacity and conductivity at pressure head psi."""
    theta_r, theta_s, alpha, n, ksat = soil
    if psi >= 0.0:
        return theta_s, 1e-7, ksat
    m = 1.0 - 1.0 / n
    x = (-alpha * psi) ** n
    se = (1.0 + x) ** -m
    capacity = (theta_s - theta_r) * m * n * se * x / (-psi * (1.0 + x))
    k = ksat * np.sqrt(se) * (1.0 - (x / (1.0 + x)) ** m) ** 2
    return theta_r + (theta_s - theta_r) * se, capacity, k


@njit
def thomas(a, b, c, d):
    n = d.size
    cp, x = np.empty(n), np.empty(n)
    cp[0], x[0] = c[0] / b[0], d[0] / b[0]
    for i in range(1, n):
        pivot = b[i] - a[i] * cp[i - 1]
        cp[i] = c[i] / pivot
        x[i] = (d[i] - a[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= cp[i] * x[i + 1]
    return x


@njit
def time_step(psi, theta_old, soil, rain, dz, dt):
    nz = psi.size
    theta, cap, k = np.empty(nz), np.empty(nz), np.empty(nz)
    lower, upper = np.zeros(nz), np.zeros(nz)
    flux = np.empty(nz + 1)
    for _iteration in range(50):
        for i in range(nz):
            theta[i], cap[i], k[i] = van_genuchten(psi[i], soil)
        flux[0], flux[nz] = rain, k[nz - 1]
        for i in range(1, nz):
            k_face = 0.5 * (k[i - 1] + k[i])
            flux[i] = k_face * (1.0 - (psi[i] - psi[i - 1]) / dz)
            lower[i] = upper[i - 1] = -k_face / dz**2
        residual = (flux[:-1] - flux[1:]) / dz - (theta - theta_old) / dt
        change = thomas(lower, cap / dt - lower - upper, upper, residual)
        psi += change
        if np.abs(change).max() < 1e-6:
            break
    return theta, flux[nz]


@njit
def infiltrate(soils, psi0, rain, nz, dz, dt):
    ncol = soils.shape[0]
    moisture = np.empty((ncol, nz))
    drainage = np.zeros(ncol)
    for col in range(ncol):
        soil = (soils[col, 0], soils[col, 1], soils[col, 2], soils[col, 3], soils[col, 4])
        psi = np.full(nz, psi0[col])
        theta = np.full(nz, van_genuchten(psi0[col], soil)[0])
        for rate in rain:
            theta, outflow = time_step(psi, theta, soil, rate, dz, dt)
            drainage[col] += outflow * dt
        moisture[col, :] = theta
    return moisture, drainage


def make(rng):
    ncol = 48
    soils = rng.uniform([0.04, 0.38, 0.015, 1.5, 1.5], [0.08, 0.46, 0.035, 2.0, 4.0], (ncol, 5))
    rain = 0.5 * np.sin(np.linspace(0, np.pi, 48)) ** 2
    return soils, rng.uniform(-120, -60, ncol), rain


def run(soils, psi0, rain):
    return infiltrate(soils, psi0, rain, 40, 2.0, 0.2)
