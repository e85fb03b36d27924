import numpy as np
from numba import njit, prange

# Coastal oceanography: a tsunami crossing a shelf. Nonlinear shallow water equations on a
# staggered grid, with upwind fluxes, Manning friction, a sponge layer and an adaptive time step.

G = 9.81
MANNING = 0.025


@njit
def sponge_profile(ny, nx, width):
    damp = np.ones((ny, nx))
    for j in range(ny):
        for i in range(nx):
            edge = min(i, j, ny - 1 - j)  # the east side is the coast
            if edge < width:
                damp[j, i] = 1.0 - 0.08 * ((width - edge) / width) ** 2
    return damp


@njit(parallel=True)
def propagate(depth, uplift, gauges, dx, rise_time, nsteps):
    ny, nx = depth.shape
    eta = np.zeros((ny, nx))
    u = np.zeros((ny, nx + 1))
    v = np.zeros((ny + 1, nx))
    u_new = np.zeros_like(u)
    v_new = np.zeros_like(v)
    qx = np.zeros_like(u)
    qy = np.zeros_like(v)
    crest = np.zeros((ny, nx))
    damp = sponge_profile(ny, nx, 16)
    records = np.zeros((nsteps, len(gauges)))
    t = 0.0

    for step in range(nsteps):
        # CFL condition
        fastest = 0.0
        for j in prange(ny):
            for i in range(nx):
                c = np.sqrt(G * (depth[j, i] + eta[j, i]))
                fastest = max(fastest, c + abs(u[j, i]) + abs(v[j, i]))
        dt = 0.5 * dx / fastest

        # the sea floor is still rising
        if t < rise_time:
            eta += uplift * (min(dt, rise_time - t) / rise_time)

        # momentum
        for j in prange(1, ny - 1):
            for i in range(1, nx):
                h = 0.5 * (depth[j, i] + eta[j, i] + depth[j, i - 1] + eta[j, i - 1])
                uc = u[j, i]
                vc = 0.25 * (v[j, i] + v[j + 1, i] + v[j, i - 1] + v[j + 1, i - 1])
                dudx = uc - u[j, i - 1] if uc > 0 else u[j, i + 1] - uc
                dudy = uc - u[j - 1, i] if vc > 0 else u[j + 1, i] - uc
                force = G * (eta[j, i] - eta[j, i - 1]) + uc * dudx + vc * dudy
                drag = 0.0
                if h < 100.0:
                    drag = G * MANNING**2 * np.sqrt(uc * uc + vc * vc) / h ** (4.0 / 3.0)
                u_new[j, i] = (uc - dt / dx * force) / (1.0 + dt * drag)
        for j in prange(1, ny):
            for i in range(1, nx - 1):
                h = 0.5 * (depth[j, i] + eta[j, i] + depth[j - 1, i] + eta[j - 1, i])
                vc = v[j, i]
                uc = 0.25 * (u[j, i] + u[j, i + 1] + u[j - 1, i] + u[j - 1, i + 1])
                dvdx = vc - v[j, i - 1] if uc > 0 else v[j, i + 1] - vc
                dvdy = vc - v[j - 1, i] if vc > 0 else v[j + 1, i] - vc
                force = G * (eta[j, i] - eta[j - 1, i]) + uc * dvdx + vc * dvdy
                drag = 0.0
                if h < 100.0:
                    drag = G * MANNING**2 * np.sqrt(uc * uc + vc * vc) / h ** (4.0 / 3.0)
                v_new[j, i] = (vc - dt / dx * force) / (1.0 + dt * drag)
        for i in range(nx + 1):
            u_new[0, i] = u_new[1, i]
            u_new[ny - 1, i] = u_new[ny - 2, i]
        for j in range(ny + 1):
            v_new[j, 0] = v_new[j, 1]
            v_new[j, nx - 1] = v_new[j, nx - 2]
        u, u_new = u_new, u
        v, v_new = v_new, v

        # volume fluxes, with the upwind water column
        for j in prange(ny):
            for i in range(1, nx):
                up = i - 1 if u[j, i] > 0 else i
                qx[j, i] = u[j, i] * (depth[j, up] + eta[j, up])
        for j in prange(1, ny):
            for i in range(nx):
                if v[j, i] > 0:
                    qy[j, i] = v[j, i] * (depth[j - 1, i] + eta[j - 1, i])
                else:
                    qy[j, i] = v[j, i] * (depth[j, i] + eta[j, i])

        # continuity
        for j in prange(ny):
            for i in range(nx):
                div = qx[j, i + 1] - qx[j, i] + qy[j + 1, i] - qy[j, i]
                eta[j, i] = damp[j, i] * (eta[j, i] - dt / dx * div)
                crest[j, i] = max(crest[j, i], eta[j, i])

        for k in range(len(gauges)):
            records[step, k] = eta[gauges[k, 0], gauges[k, 1]]
        t += dt

    return eta, crest, records, t, np.argmax(crest[:, nx - 1])


def make(rng):
    ny, nx = 240, 320
    y, x = np.meshgrid(np.linspace(0, 1, ny), np.linspace(0, 1, nx), indexing="ij")
    depth = 40.0 + 1500.0 * (1.0 - np.tanh((x - 0.8 - 0.03 * np.sin(7 * y)) / 0.06))
    depth *= 1.0 + 0.02 * rng.standard_normal((ny, nx))
    s = (x - 0.66) / 0.03
    uplift = 4.0 * s * np.exp(-(s**2) - ((y - 0.45) / 0.18) ** 2)
    gauges = np.array([[60, 250], [120, 240], [120, 262], [180, 150]])
    return depth, uplift, gauges, 500.0, 20.0, 150


def run(*args):
    return propagate(*args)
