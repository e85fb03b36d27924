"""Kernels whose work is spread over several loops or array statements, and float extremes.

The groups "fusion" and "extremes" are cases that were once slow. A model wrote the others without
reading the compiler, which was then tuned on them. Each can be called repeatedly on one input.
"""

import math

import numpy as np
from numba import prange

KERNELS = {}  # for each group: a function, the maker of its arguments, and its options for `njit`


def kernel(group, make, **options):
    def add(function):
        KERNELS.setdefault(group, []).append((function, make, options))
        return function

    return add


def uniform(*items, dtype=np.float64, low=0.0, high=1.0):
    """Arguments: uniform floats for each shape (a tuple), and anything else as it is."""
    return lambda rng: tuple(
        rng.uniform(low, high, x).astype(dtype) if isinstance(x, tuple) else x for x in items
    )


def normal(*items, dtype=np.float64):
    """Arguments: normal floats for each shape (a tuple), and anything else as it is."""
    return lambda rng: tuple(
        rng.standard_normal(x, dtype) if isinstance(x, tuple) else x for x in items
    )


def with_gaps(shape, dtype=np.float64):
    """One argument: readings of which one in twenty is missing (NaN)."""

    def make(rng):
        readings = rng.normal(12.0, 6.0, shape).astype(dtype)
        readings[rng.random(shape) < 0.05] = np.nan
        return (readings,)

    return make


@kernel("fusion", uniform((1_000_000,), (1_000_000,)), parallel=True)
def rebound_arguments(x, y):
    x = 3.0 * x - y
    y = x + 0.5 * y
    z = x * y + 1.0
    return z * (z - 0.25)


@kernel("fusion", uniform((1_000_000,), (1_000_000,)), parallel=True)
def leapfrog_by_statements(x, v):
    x = x + 0.1 * v
    v = v - x / 2.0
    x = x + 0.2 * v
    v = v - x / 3.0
    x = x + 0.3 * v
    v = v - x / 4.0
    x = x + 0.4 * v
    v = v - x / 5.0
    x = x + 0.5 * v
    v = v - x / 6.0
    x = x + 0.6 * v
    v = v - x / 7.0
    return x * x + v * v


@kernel("fusion", uniform((3_000_000,)), parallel=True)
def ramp_by_linspace(x):
    return x * np.linspace(0.0, 1.0, len(x))


@kernel("fusion", uniform((4_000_000,), (4_000_000,), (4_000_000,)))
def two_passes(x, y, out):
    scaled = np.empty(len(x))
    for i in range(len(x)):
        scaled[i] = 2.0 * x[i] + 1.0
    for i in range(len(x)):
        out[i] = scaled[i] * y[i]


@kernel("fusion", uniform((2000, 2000), (2000, 2000)), parallel=True)
def two_stage_blur(image, out):
    rows, columns = image.shape
    across = np.empty((rows, columns))
    for y in prange(rows):
        for x in range(1, columns - 1):
            across[y, x] = (image[y, x - 1] + image[y, x] + image[y, x + 1]) / 3
    for y in prange(1, rows - 1):
        for x in range(1, columns - 1):
            out[y, x] = (across[y - 1, x] + across[y, x] + across[y + 1, x]) / 3


@kernel("fusion", uniform((1500, 1500), 12), parallel=True)
def heated_plate(heat, steps):
    rows, columns = heat.shape
    east, south = np.zeros((rows, columns)), np.zeros((rows, columns))
    step = 0
    while step < steps:
        heat[rows // 2, columns // 2] = 1.0
        for y in prange(rows - 1):
            for x in range(columns - 1):
                east[y, x] = 0.2 * (heat[y, x + 1] - heat[y, x])
                south[y, x] = 0.2 * (heat[y + 1, x] - heat[y, x])
        for y in prange(1, rows - 1):
            for x in range(1, columns - 1):
                heat[y, x] += east[y, x] - east[y, x - 1] + south[y, x] - south[y - 1, x]
        step += 1


@kernel("extremes", lambda rng: (rng.normal(size=(150, 150, 150)),))
def peak_of_a_cube(x):
    return x.max()


@kernel("extremes", uniform((4_000_000,), dtype=np.float32), fastmath=True)
def peak_by_comparison(x):
    peak = x[0]
    for i in range(1, len(x)):
        if x[i] > peak:
            peak = x[i]
    return peak


@kernel("extremes", uniform((150, 150, 150), 2))
def sum_given_axis(x, axis):
    return np.sum(x, axis=axis)


@kernel("extremes", lambda rng: (np.float32(1), np.float32(2), np.ones((1_000_000, 8), np.float32)))
def rows_of_eight(base, slope, out):
    for i in range(len(out)):
        for j in range(8):
            out[i, j] = base + i * slope + j


@kernel("extremes", uniform((300, 300), (300, 300), (300, 300)))
def product_by_while(a, b, c):
    for i in range(len(a)):
        for j in range(b.shape[1]):
            k = 0
            while k < len(b):
                c[i, j] += a[i, k] * b[k, j]
                k += 1


@kernel(
    "chains",
    lambda rng: (rng.uniform(250, 310, 400_000), rng.uniform(7e4, 1e5, 400_000), 0.7),
    parallel=True,
)
def moist_air_density(T, p, rh):
    """Meteorology: Magnus' formula, with the temperature and vapour pressure each read twice."""
    Tc = T - 273.15
    es = 611.2 * np.exp(17.67 * Tc / (Tc + 243.5))
    e = rh * es
    q = 0.622 * e / (p - 0.378 * e)
    Tv = T * (1 + 0.61 * q)
    return p / (287.05 * Tv)


@kernel("chains", uniform(*[(1000, 1200)] * 3, dtype=np.float32, low=0.02, high=0.6))
def vegetation_indices(nir, red, blue):
    """Remote sensing: two float32 results share a difference."""
    contrast = nir - red
    ndvi = contrast / (nir + red)
    haze = nir + np.float32(6) * red - np.float32(1.5) * blue + np.float32(1)
    evi = np.float32(2.5) * contrast / haze
    return ndvi, evi


@kernel("chains", uniform((1_000_000,), 1.0, 0.25, low=0.9, high=2.5), parallel=True)
def lennard_jones_energy(r, sigma, eps):
    """Molecular physics: one name rebound to ever higher powers, then a sum."""
    s = sigma / r
    s = s * s
    s = s * s * s
    pair = 4.0 * eps * (s * s - s)
    return pair.sum()


@kernel("chains", normal(*[(600_000,)] * 4, 10))
def adam_update(w, grad, m, v, t):
    """Machine learning: moments stored through slices and rebound to their corrected values."""
    beta1, beta2, lr = 0.9, 0.999, 1e-3
    g = grad + 0.01 * w
    m[:] = beta1 * m + (1 - beta1) * g
    v[:] = beta2 * np.abs(v) + (1 - beta2) * g**2
    m = m / (1 - beta1**t)
    v = v / (1 - beta2**t)
    return w - lr * m / (np.sqrt(v) + 1e-8)


@kernel("chains", lambda rng: (100 + np.cumsum(rng.normal(0, 0.01, 500_000)), 0.94))
def volatility_scaled_returns(price, decay):
    """Finance: array statements on both sides of a recurrence."""
    ret = price[1:] / price[:-1] - 1.0
    sq = ret**2
    var = np.empty_like(sq)
    var[0] = 1e-8
    for t in range(1, sq.size):
        var[t] = decay * var[t - 1] + (1.0 - decay) * sq[t - 1]
    score = ret / np.sqrt(var)
    return np.minimum(np.maximum(score, -3.0), 3.0)


@kernel("chains", uniform(*[(700_000,)] * 3, 1.4, low=1.0, high=2.0), parallel=True)
def euler_fluxes(rho, mom, E, gamma):
    """Gas dynamics: primitive variables by arrays, then packed by a loop."""
    u = mom / rho
    p = (gamma - 1.0) * (E + 2.0 - 0.5 * mom * u)
    H = E + 2.0 + p
    F = np.empty((3, rho.shape[0]))
    for i in prange(rho.shape[0]):
        F[0, i] = mom[i]
        F[1, i] = mom[i] * u[i] + p[i]
        F[2, i] = u[i] * H[i]
    return F


@kernel("chains", uniform((40_000,), (40_000,), low=0.0, high=0.8))
def kepler_by_newton(M, ecc):
    """Celestial mechanics: a few Newton iterations on arrays that fit in cache."""
    E = M + ecc * np.sin(M)
    for _ in range(4):
        f = E - ecc * np.sin(E) - M
        fprime = 1 - ecc * np.cos(E)
        E = E - f / fprime
    return E


@kernel(
    "chains", uniform((800, 900), (800, 900), (800, 900), low=-200.0, high=200.0), parallel=True
)
def yield_check(sxx, syy, sxy):
    """Structural engineering: Mohr's circle, with updates in place and a `where`."""
    centre = (sxx + syy) / 2
    radius = (sxx - syy) / 2
    radius *= radius
    radius += sxy * sxy
    radius = np.sqrt(radius)
    s1 = centre + radius
    s2 = centre - radius
    mises = np.sqrt(s1 * s1 - s1 * s2 + s2 * s2)
    return np.where(mises > 250.0, mises / 250.0 - 1.0, 0.0)


@kernel("chains", uniform((1500, 600), (1500,), low=1.0, high=500.0), parallel=True)
def pearson_residuals(counts, depth):
    """Genomics: a loop fills the expectation, and arrays read it three times."""
    n_cells, n_genes = counts.shape
    share = counts.sum(axis=0) / depth.sum()
    mu = np.empty((n_cells, n_genes))
    for cell in prange(n_cells):
        mu[cell, :] = depth[cell] * share
    resid = counts - mu
    resid = resid / np.sqrt(mu + mu * mu / 100.0)
    return resid


@kernel("pipelines", uniform((900, 1100), dtype=np.float32), parallel=True)
def harris_response(img):
    """Computer vision: gradients, their products, and a 3 by 3 window over them."""
    h, w = img.shape
    gx = np.zeros_like(img)
    gy = np.zeros_like(img)
    for r in prange(1, h - 1):
        for c in range(1, w - 1):
            gx[r, c] = img[r, c + 1] - img[r, c - 1]
            gy[r, c] = img[r + 1, c] - img[r - 1, c]
    xx, yy, xy = np.empty_like(img), np.empty_like(img), np.empty_like(img)
    for r in prange(h):
        for c in range(w):
            xx[r, c] = gx[r, c] * gx[r, c]
            yy[r, c] = gy[r, c] * gy[r, c]
            xy[r, c] = gx[r, c] * gy[r, c]
    response = np.zeros_like(img)
    for r in prange(1, h - 1):
        for c in range(1, w - 1):
            a = b = d = 0.0
            for dr in range(-1, 2):
                for dc in range(-1, 2):
                    a += xx[r + dr, c + dc]
                    b += xy[r + dr, c + dc]
                    d += yy[r + dr, c + dc]
            response[r, c] = a * d - b * b - 0.04 * (a + d) ** 2
    return response


@kernel("pipelines", uniform((1_000_000,), 0.4))
def muscl_advection(q, courant):
    """Computational fluids: slopes, a limiter, fluxes and an update on a ring."""
    N = len(q)
    dq = np.empty(N)
    slope = np.empty(N)
    flux = np.empty(N)
    qnew = np.empty(N)
    for i in range(N):
        dq[i] = q[(i + 1) % N] - q[i]
    for i in range(N):
        if dq[i - 1] * dq[i] <= 0.0:
            slope[i] = 0.0
        else:
            slope[i] = 2.0 * dq[i - 1] * dq[i] / (dq[i - 1] + dq[i])
    for i in range(N):
        flux[i] = q[i] + 0.5 * (1.0 - courant) * slope[i]
    for i in range(N):
        qnew[i] = q[i] - courant * (flux[i] - flux[i - 1])
    return qnew


@kernel("pipelines", normal((1_500_000,), 1.5, dtype=np.float32))
def count_heartbeats(ecg, threshold):
    """Cardiology: derivative, square, moving window, and a count of upward crossings."""
    n = ecg.size
    deriv = np.zeros(n, np.float32)
    for k in range(2, n - 2):
        deriv[k] = (2 * ecg[k + 2] + ecg[k + 1] - ecg[k - 1] - 2 * ecg[k - 2]) / 8
    power = np.empty(n, np.float32)
    for k in range(n):
        power[k] = deriv[k] ** 2
    window = np.zeros(n, np.float32)
    for k in range(4, n):
        for lag in range(5):
            window[k] += power[k - lag]
    beats = 0
    for k in range(1, n):
        if window[k - 1] < threshold <= window[k]:
            beats += 1
    return beats


@kernel("pipelines", normal((1024, 1024), 0.1), parallel=True)
def enstrophy_of_streamfunction(psi, dx):
    """Oceanography: velocities, vorticity and its square summed, doubly periodic."""
    ny, nx = psi.shape
    u = np.empty((ny, nx))
    v = np.empty((ny, nx))
    zeta = np.empty((ny, nx))
    for j in prange(ny):
        jp = (j + 1) % ny
        for i in range(nx):
            ip = i + 1 if i < nx - 1 else 0
            u[j, i] = -(psi[jp, i] - psi[j, i]) / dx
            v[j, i] = (psi[j, ip] - psi[j, i]) / dx
    for j in prange(ny):
        jm = (j + ny - 1) % ny
        for i in range(nx):
            zeta[j, i] = (v[j, i] - v[j, i - 1] - u[j, i] + u[jm, i]) / dx
    total = 0.0
    for j in prange(ny):
        for i in range(nx):
            total += zeta[j, i] ** 2
    return 0.5 * total / (nx * ny)


@kernel("pipelines", uniform((900, 900), 30.0, low=200.0, high=260.0))
def hillshade(dem, cellsize):
    """Geomorphology: slopes with clamped edges, then the light that falls on them."""
    nrows = dem.shape[0]
    ncols = dem.shape[1]
    dzdx = np.zeros(dem.shape)
    dzdy = np.zeros(dem.shape)
    for row in range(nrows):
        for col in range(ncols):
            west, east = max(col - 1, 0), min(col + 1, ncols - 1)
            north, south = max(row - 1, 0), min(row + 1, nrows - 1)
            dzdx[row, col] = (dem[row, east] - dem[row, west]) / (2 * cellsize)
            dzdy[row, col] = (dem[south, col] - dem[north, col]) / (2 * cellsize)
    shade = np.zeros(dem.shape)
    for row in range(nrows):
        for col in range(ncols):
            p, q = dzdx[row, col], dzdy[row, col]
            shade[row, col] = max(0.0, (0.707 + 0.5 * p - 0.5 * q) / math.sqrt(1 + p * p + q * q))
    return shade


@kernel("pipelines", uniform(*[(1_200_000,)] * 4, low=0.5, high=1.5), parallel=True)
def spectrum_chi_square(raw, flat, model, noise):
    """Astronomy: calibrate, smooth, compare with a model."""
    npix = raw.shape[0]
    flux = np.empty(npix)
    for p in prange(npix):
        flux[p] = (raw[p] - 0.02) / flat[p]
    smooth = np.empty(npix - 2)
    for p in prange(npix - 2):
        smooth[p] = 0.25 * flux[p] + 0.5 * flux[p + 1] + 0.25 * flux[p + 2]
    chi2 = 0.0
    for p in prange(npix - 2):
        pull = (smooth[p] - model[p + 1]) / noise[p + 1]
        chi2 += pull * pull
    return chi2


@kernel("pipelines", lambda rng: (rng.integers(0, 256, (1200, 1600), np.uint8), 60), parallel=True)
def open_cell_mask(frame, level):
    """Microscopy: threshold, erode and dilate, in booleans."""
    height, width = frame.shape
    mask = np.empty((height, width), dtype=np.bool_)
    for y in prange(height):
        for x in range(width):
            mask[y, x] = frame[y, x] > level
    core = np.zeros((height, width), dtype=np.bool_)
    for y in prange(1, height - 1):
        for x in range(1, width - 1):
            core[y, x] = (
                mask[y, x] & mask[y - 1, x] & mask[y + 1, x] & mask[y, x - 1] & mask[y, x + 1]
            )
    cells = np.zeros((height, width), dtype=np.bool_)
    for y in prange(1, height - 1):
        for x in range(1, width - 1):
            cells[y, x] = (
                core[y, x] | core[y - 1, x] | core[y + 1, x] | core[y, x - 1] | core[y, x + 1]
            )
    return cells


@kernel("pipelines", uniform((1025, 1025), (1025, 1025), 1 / 1024))
def restricted_residual(u, f, h):
    """Numerical analysis: a multigrid residual, read at every other point."""
    n = u.shape[0]
    r = np.zeros((n, n))
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            r[i, j] = (
                f[i, j]
                - (4 * u[i, j] - u[i - 1, j] - u[i + 1, j] - u[i, j - 1] - u[i, j + 1]) / h**2
            )
    m = n // 2 + 1
    rc = np.zeros((m, m))
    for p in range(1, m - 1):
        for q in range(1, m - 1):
            i, j = 2 * p, 2 * q
            rc[p, q] = r[i, j] / 2 + (r[i - 1, j] + r[i + 1, j] + r[i, j - 1] + r[i, j + 1]) / 8
    return rc


@kernel("pipelines", uniform((400_000,), (400_000,), 0.01, low=1.0, high=2.0))
def beam_bending_energy(deflection, stiffness, ds):
    """Mechanics: five short loops, each one element shorter or as long as the last."""
    nodes = len(deflection)
    angle = np.zeros(nodes - 1)
    for e in range(len(angle)):
        angle[e] = (deflection[e + 1] - deflection[e]) / ds
    curvature = np.zeros(nodes - 2)
    for e in range(len(curvature)):
        curvature[e] = (angle[e + 1] - angle[e]) / ds
    moment = np.zeros(nodes - 2)
    for e in range(len(moment)):
        moment[e] = stiffness[e + 1] * curvature[e]
    density = np.zeros(nodes - 2)
    for e, M in enumerate(moment):
        density[e] = 0.5 * M * curvature[e]
    energy = 0.0
    for value in density:
        energy += value * ds
    return energy


@kernel("time loops", uniform((2000,), 0.3, 1500, low=5.0, high=15.0))
def soil_temperature(initial, fourier, hours):
    """Soil science: 1-D, in cache, a daily cycle on top, copied each step."""
    T = initial.copy()
    for hour in range(hours):
        old = T.copy()
        for z in range(1, len(T) - 1):
            T[z] = old[z] + fourier * (old[z + 1] - 2 * old[z] + old[z - 1])
        T[0] = 10.0 + 8.0 * math.sin(2 * math.pi * hour / 24)
        T[-1] = T[-2]
    return T


@kernel(
    "time loops",
    uniform((1400, 1400), (1400, 1400), (8,), dtype=np.float32, low=0.1, high=0.4),
    parallel=True,
)
def seismic_shot(start, c2, wavelet):
    """Seismology: 2-D float32, out of cache, three rotating buffers, a source and a receiver."""
    nz, nx = start.shape
    prev, cur, nxt = start.copy(), start.copy(), start.copy()
    trace = np.zeros(len(wavelet), np.float32)
    two, four = np.float32(2), np.float32(4)
    for it in range(len(wavelet)):
        for iz in prange(1, nz - 1):
            for ix in range(1, nx - 1):
                lap = (
                    cur[iz - 1, ix]
                    + cur[iz + 1, ix]
                    + cur[iz, ix - 1]
                    + cur[iz, ix + 1]
                    - four * cur[iz, ix]
                )
                nxt[iz, ix] = two * cur[iz, ix] - prev[iz, ix] + c2[iz, ix] * lap
        nxt[5, nx // 2] += wavelet[it]
        trace[it] = nxt[2, nx // 2 + 3]
        prev, cur, nxt = cur, nxt, prev
    return cur, trace


@kernel("time loops", uniform((96, 96), (96, 96), 120, low=0.2, high=0.5))
def gray_scott(U0, V0, nsteps):
    """Chemistry: 2-D, in cache, periodic, two species in newly allocated buffers."""
    Du, Dv, F, k = 0.16, 0.08, 0.035, 0.06
    U, V = U0, V0
    L = U.shape[0]
    for _ in range(nsteps):
        Un = np.empty_like(U)
        Vn = np.empty_like(V)
        for a in range(L):
            for b in range(L):
                up, dn, lf, rt = (a - 1) % L, (a + 1) % L, (b - 1) % L, (b + 1) % L
                lapU = U[up, b] + U[dn, b] + U[a, lf] + U[a, rt] - 4 * U[a, b]
                lapV = V[up, b] + V[dn, b] + V[a, lf] + V[a, rt] - 4 * V[a, b]
                rate = U[a, b] * V[a, b] ** 2
                Un[a, b] = U[a, b] + Du * lapU - rate + F * (1 - U[a, b])
                Vn[a, b] = V[a, b] + Dv * lapV + rate - (F + k) * V[a, b]
        U, V = Un, Vn
    return U, V


@kernel("time loops", uniform((128, 128, 128), (128, 128, 128), 4), parallel=True)
def tissue_oxygen(c0, supply, n_steps):
    """Physiology: 3-D, out of cache, a counted `while`, uptake and supply, swapped buffers."""
    c = c0.copy()
    c_next = c0.copy()
    nx, ny, nz = c.shape
    n = 0
    while n < n_steps:
        for i in prange(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    around = (
                        c[i - 1, j, k]
                        + c[i + 1, j, k]
                        + c[i, j - 1, k]
                        + c[i, j + 1, k]
                        + c[i, j, k - 1]
                        + c[i, j, k + 1]
                    )
                    c_next[i, j, k] = 0.39 * c[i, j, k] + 0.1 * around + 0.01 * supply[i, j, k]
        c, c_next = c_next, c
        n += 1
    return c


@kernel("time loops", uniform((160, 160), (160, 160), 0.01, 60))
def cavity_pressure(p, b, dx, nit):
    """Fluids, as taught: 2-D, in cache, slices, a copy each step and four boundary rows."""
    for _ in range(nit):
        pn = p.copy()
        p[1:-1, 1:-1] = (
            pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - dx**2 * b[1:-1, 1:-1]
        ) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0
    return p


@kernel("time loops", normal((1_500_000,), (1_500_000,), 8), parallel=True)
def yee_line(ez, hy, max_time):
    """Electromagnetics: 1-D, out of cache, two staggered fields in place and a hard source."""
    size = ez.shape[0]
    for t in range(max_time):
        for mm in prange(size - 1):
            hy[mm] = hy[mm] + 0.5 * (ez[mm + 1] - ez[mm])
        for mm in prange(1, size):
            ez[mm] = ez[mm] + 0.5 * (hy[mm] - hy[mm - 1])
        ez[0] = math.exp(-((t - 4.0) ** 2) / 9.0)


@kernel("time loops", uniform((600_000,), 0.5, 8, low=0.1, high=0.9))
def ring_road(density, ratio, ticks):
    """Traffic: 1-D, out of cache, a countdown, slices, and ghost cells for a periodic road."""
    rho = np.empty(density.size + 2)
    rho[1:-1] = density
    while ticks > 0:
        rho[0] = rho[-2]
        rho[-1] = rho[1]
        flow = rho * (1.0 - rho)
        rho[1:-1] = 0.5 * (rho[2:] + rho[:-2]) - 0.5 * ratio * (flow[2:] - flow[:-2])
        ticks -= 1
    return rho[1:-1]


@kernel("time loops", uniform((1100, 1000), (1100, 1000), 6, low=10.0, high=20.0), parallel=True)
def aquifer_heads(head, recharge, days):
    """Hydrogeology: 2-D, out of cache, copied back by a loop, with a river and no-flow edges."""
    nr, nc = head.shape
    work = np.empty((nr, nc))
    for day in range(1, days + 1):
        for r in prange(1, nr - 1):
            for c in range(1, nc - 1):
                mean = 0.25 * (head[r - 1, c] + head[r + 1, c] + head[r, c - 1] + head[r, c + 1])
                work[r, c] = head[r, c] + 0.8 * (mean - head[r, c]) + 1e-5 * recharge[r, c]
        for r in prange(1, nr - 1):
            for c in range(1, nc - 1):
                head[r, c] = work[r, c]
        for c in range(nc):
            head[0, c] = 12.0 + 0.01 * day
            head[nr - 1, c] = head[nr - 2, c]
        for r in range(nr):
            head[r, 0] = head[r, 1]
            head[r, nc - 1] = head[r, nc - 2]


@kernel("time loops", uniform((28, 28, 28), 0.05, 40, low=-0.5, high=0.5), parallel=True)
def allen_cahn(phi0, dt, nt):
    """Materials science: 3-D, in cache, periodic, a rate and then an update in place."""
    phi = phi0.copy()
    n = len(phi)
    dphi = np.empty_like(phi)
    for _ in range(nt):
        for x in prange(n):
            xm, xp = (x + n - 1) % n, (x + 1) % n
            for y in range(n):
                yp = 0 if y == n - 1 else y + 1
                for z in range(n):
                    zp = 0 if z == n - 1 else z + 1
                    s = phi[x, y, z]
                    nb = phi[xm, y, z] + phi[xp, y, z] + phi[x, y - 1, z] + phi[x, yp, z]
                    nb += phi[x, y, z - 1] + phi[x, y, zp]
                    dphi[x, y, z] = nb - 6 * s + s - s**3
        phi += dt * dphi
    return phi


@kernel("more extremes", uniform((1200, 1200), (1200, 1200)))
def convergence_error(new, old):
    """Solvers: the largest change, relative to the largest value."""
    return np.abs(new - old).max() / np.max(new)


@kernel("more extremes", with_gaps((12, 360, 480), np.float32))
def sea_temperature_limits(sst):
    """Climate: float32 limits of a field with gaps."""
    return np.nanmin(sst), np.nanmax(sst)


@kernel("more extremes", normal((128, 12_000), dtype=np.float32), parallel=True)
def evoked_peaks(eeg):
    """Neuroscience: library calls on each float32 row."""
    channels = eeg.shape[0]
    swing = np.empty(channels, eeg.dtype)
    latency = np.empty(channels, np.int64)
    for ch in prange(channels):
        swing[ch] = np.ptp(eeg[ch])
        latency[ch] = np.argmax(eeg[ch])
    return swing, latency


@kernel("more extremes", normal((1200, 1500)))
def deepest_well(surface):
    """Quantum chemistry: where a scanned surface is lowest, and how far below its top."""
    first, second = divmod(surface.argmin(), surface.shape[1])
    return first, second, surface.max() - surface.min()


@kernel("more extremes", normal((2_500_000,)))
def last_strongest_shake(accel):
    """Earthquake engineering: `>=` with an index, so that the last of equals wins."""
    pga = -np.inf
    when = -1
    for sample, a in enumerate(accel):
        if abs(a) >= pga:
            pga = abs(a)
            when = sample
    return pga, when


@kernel("more extremes", normal((3_000_000,), dtype=np.float32), parallel=True)
def lidar_height_range(z):
    """Surveying: float32 `min(...)` and `max(...)` together, as parallel reductions."""
    lo = z[0]
    hi = z[0]
    for i in prange(z.size):
        lo = min(lo, z[i])
        hi = max(hi, z[i])
    return lo, hi


@kernel("more extremes", uniform((3650, 500), high=900.0), parallel=True)
def record_flows(discharge):
    """Hydrology: each column's highest value, its day and its lowest value, with `>` and `<`."""
    ndays, ngauges = discharge.shape
    flood = discharge[0].copy()
    drought = discharge[0].copy()
    flood_day = np.zeros(ngauges, np.int64)
    for g in prange(ngauges):
        for d in range(1, ndays):
            if discharge[d, g] > flood[g]:
                flood[g] = discharge[d, g]
                flood_day[g] = d
            elif discharge[d, g] < drought[g]:
                drought[g] = discharge[d, g]
    return flood, flood_day, drought


@kernel("more extremes", uniform((90, 120, 160), 1))
def marginal_distribution(x, axis):
    """Statistics: sum out one variable, whichever the caller names."""
    marginal = np.sum(x, axis=axis)
    return marginal / marginal.max()


@kernel("more extremes", normal((700_000, 3), (3,)), parallel=True)
def farthest_atom(xyz, centre):
    """Structural biology: three coordinates in the inner loop, and the largest distance."""
    reach = 0.0
    for atom in prange(xyz.shape[0]):
        d2 = 0.0
        for dim in range(3):
            d2 += (xyz[atom, dim] - centre[dim]) ** 2
        reach = max(reach, d2)
    return math.sqrt(reach)
