"""Pump-and-treat of a solvent plume in a layered aquifer: 3-D heads, then transport."""

import numpy as np
from numba import njit

# Arrays are (layer, row, column). Units are metres and days.
DELR = 10.0
DELV = 4.0
POROSITY = 0.28


@njit
def conductances(hk):
    # harmonic means on the cell faces, Kz = Kh / 10
    cx = 2 * hk[:, :, 1:] * hk[:, :, :-1] / (hk[:, :, 1:] + hk[:, :, :-1]) * DELV
    cy = 2 * hk[:, 1:, :] * hk[:, :-1, :] / (hk[:, 1:, :] + hk[:, :-1, :]) * DELV
    cz = 0.2 * hk[1:] * hk[:-1] / (hk[1:] + hk[:-1]) * DELR**2 / DELV
    return cx, cy, cz


@njit
def face_flows(h, cx, cy, cz):
    qx = cx * (h[:, :, :-1] - h[:, :, 1:])
    qy = cy * (h[:, :-1, :] - h[:, 1:, :])
    qz = cz * (h[:-1] - h[1:])
    return qx, qy, qz


@njit
def net_inflow(fx, fy, fz, source):
    net = source.copy()
    net[:, :, :-1] -= fx
    net[:, :, 1:] += fx
    net[:, :-1, :] -= fy
    net[:, 1:, :] += fy
    net[:-1] -= fz
    net[1:] += fz
    return net


@njit
def relax_heads(h0, cx, cy, cz, wells, hclose, maxiter):
    diag = np.zeros_like(h0)
    diag[:, :, :-1] += cx
    diag[:, :, 1:] += cx
    diag[:, :-1, :] += cy
    diag[:, 1:, :] += cy
    diag[:-1] += cz
    diag[1:] += cz
    h = h0.copy()
    change = 1e30
    niter = 0
    while change > hclose and niter < maxiter:
        qx, qy, qz = face_flows(h, cx, cy, cz)
        dh = 0.9 * net_inflow(qx, qy, qz, wells) / diag
        dh[:, :, 0] = 0.0  # the rivers hold the head at both ends
        dh[:, :, -1] = 0.0
        h += dh
        change = np.abs(dh).max()
        niter += 1
    return h, niter


@njit
def transport(c0, qx, qy, qz, wells, retard, decay, dt, nstep):
    c = c0.copy()
    storage = POROSITY * DELR * DELR * DELV * retard
    pumping = np.minimum(wells, 0.0)
    removed = np.zeros(nstep)
    fence = np.zeros(nstep)
    for n in range(nstep):
        fx = qx * np.where(qx > 0, c[:, :, :-1], c[:, :, 1:])
        fy = qy * np.where(qy > 0, c[:, :-1, :], c[:, 1:, :])
        fz = qz * np.where(qz > 0, c[:-1], c[1:])
        fx += 0.3 * np.abs(qx) * (c[:, :, :-1] - c[:, :, 1:])  # longitudinal dispersion
        sink = pumping * c
        c += dt * (net_inflow(fx, fy, fz, sink) / storage - decay * c)
        c[:, :, 0] = 0.0
        c[:, :, -1] = c[:, :, -2]
        removed[n] = -dt * sink.sum()
        fence[n] = c[:, :, 55].max()
    return c, np.cumsum(removed), fence


def make(rng):
    shape = (10, 64, 96)
    hk = np.exp(rng.normal(1.8, 0.5, (10, 1, 1)) + 0.4 * rng.standard_normal(shape))
    h0 = np.ones(shape) * np.linspace(52.0, 46.0, 96)
    wells = np.zeros(shape)
    wells[0] += 3e-4 * DELR**2  # recharge
    wells[3:7, 28, 42] = -12.0
    wells[3:7, 36, 42] = -12.0
    c0 = np.zeros(shape)
    c0[1:6, 24:40, 20:40] = rng.uniform(20, 80, (5, 16, 20))
    return hk, h0, wells, c0


def run(hk, h0, wells, c0):
    cx, cy, cz = conductances(hk)
    h, niter = relax_heads(h0, cx, cy, cz, wells, 4e-4, 200)
    qx, qy, qz = face_flows(h, cx, cy, cz)
    c, removed, fence = transport(c0, qx, qy, qz, wells, 1.4, 2e-4, 4.0, 120)
    return h, niter, c, removed, fence
