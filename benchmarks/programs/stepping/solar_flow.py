import numpy as np
from numba import njit, prange

# Solar physics: horizontal flows from two images of granulation. The single-precision frames are
# calibrated and smoothed, then Horn-Schunck optical flow is iterated and its strongest sink found.


@njit(parallel=True)
def prepare(raw, dark, flat):
    ny, nx = raw.shape
    img = (raw - dark) / flat

    # replace cosmic ray hits
    clean = img.copy()
    for y in prange(1, ny - 1):
        for x in range(1, nx - 1):
            brightest = max(img[y - 1, x], img[y + 1, x], img[y, x - 1], img[y, x + 1])
            if img[y, x] > 1.3 * brightest:
                clean[y, x] = 0.25 * (img[y - 1, x] + img[y + 1, x] + img[y, x - 1] + img[y, x + 1])

    # separable Gaussian
    w = np.exp(-0.5 * (np.arange(-3, 4) / 1.2) ** 2)
    w = w / w.sum()
    rows = np.empty_like(clean)
    for y in prange(ny):
        for x in range(nx):
            s = 0.0
            for k in range(-3, 4):
                s += w[k + 3] * clean[y, min(max(x + k, 0), nx - 1)]
            rows[y, x] = s
    smooth = np.empty_like(clean)
    for y in prange(ny):
        for x in range(nx):
            s = 0.0
            for k in range(-3, 4):
                s += w[k + 3] * rows[min(max(y + k, 0), ny - 1), x]
            smooth[y, x] = s

    lo, hi = smooth.min(), smooth.max()
    return (smooth - lo) / (hi - lo)


@njit(parallel=True)
def horn_schunck(a, b, alpha, tol, max_iter):
    half, quarter = np.float32(0.5), np.float32(0.25)
    mid = half * (a + b)
    ix = half * (mid[1:-1, 2:] - mid[1:-1, :-2])
    iy = half * (mid[2:, 1:-1] - mid[:-2, 1:-1])
    it = b[1:-1, 1:-1] - a[1:-1, 1:-1]
    norm = alpha * alpha + ix * ix + iy * iy

    u = np.zeros_like(a)
    v = np.zeros_like(a)
    changes = np.zeros(max_iter, np.float32)
    for n in range(max_iter):
        ubar = quarter * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        vbar = quarter * (v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:])
        misfit = (ix * ubar + iy * vbar + it) / norm
        ubar = ubar - ix * misfit
        vbar = vbar - iy * misfit
        du = np.max(np.abs(ubar - u[1:-1, 1:-1]))
        dv = np.max(np.abs(vbar - v[1:-1, 1:-1]))
        u[1:-1, 1:-1] = ubar
        v[1:-1, 1:-1] = vbar
        copy_edges(u)
        copy_edges(v)
        changes[n] = max(du, dv)
        if changes[n] < tol:
            break
    return u, v, changes


@njit
def copy_edges(f):
    f[0, :] = f[1, :]
    f[-1, :] = f[-2, :]
    f[:, 0] = f[:, 1]
    f[:, -1] = f[:, -2]


@njit
def track(first, second, dark, flat, km_per_s):
    a = prepare(first, dark, flat)
    b = prepare(second, dark, flat)
    u, v, changes = horn_schunck(a, b, np.float32(0.06), 4e-3, 80)
    u = u[8:-8, 8:-8] * km_per_s
    v = v[8:-8, 8:-8] * km_per_s
    div = (u[1:-1, 2:] - u[1:-1, :-2]) + (v[2:, 1:-1] - v[:-2, 1:-1])
    div = div / np.abs(div).max()
    row, col = divmod(np.argmin(div), div.shape[1])
    return u, v, changes, np.sqrt(u * u + v * v), row + 9, col + 9


def make(rng):
    n = 512
    y, x = np.mgrid[:n, :n].astype(float)
    angle, phase = rng.uniform(0, 2 * np.pi, (2, 24))
    wavenumber = rng.uniform(0.2, 0.5, 24)
    dark = rng.normal(100.0, 2.0, (n, n)).astype(np.float32)
    flat = rng.normal(1.0, 0.02, (n, n)).astype(np.float32)
    inflow = 0.03 * np.exp(-((x - 300) ** 2 + (y - 200) ** 2) / 40.0**2)
    u = 0.3 * np.sin(y / 50.0) - inflow * (x - 300)
    v = 0.3 * np.cos(x / 70.0) - inflow * (y - 200)

    def expose(px, py):
        waves = sum(
            np.cos(k * (px * np.cos(a) + py * np.sin(a)) + p)
            for k, a, p in zip(wavenumber, angle, phase, strict=True)
        )
        counts = 20000.0 * (1.0 + 0.04 * waves) * flat + dark + rng.normal(0.0, 30.0, (n, n))
        counts[rng.integers(1, n - 1, 40), rng.integers(1, n - 1, 40)] += 30000.0
        return counts.astype(np.float32)

    return expose(x, y), expose(x - u, y - v), dark, flat, np.float32(2.4)


def run(*args):
    return track(*args)
