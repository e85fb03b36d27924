import math
from collections import namedtuple

import numpy as np
from numba import njit, prange

# A population of AdEx neurons driven by shared input spikes through sparse conductance synapses.

Cell = namedtuple("Cell", "C gL EL VT slope tau_w a Vreset Vcut refractory")
E_EXC, E_INH = 0.0, -80.0
TAU_EXC, TAU_INH = 5.0, 10.0


@njit(fastmath=True)
def derivatives(v, w, ge, gi, bias, cell):
    v = min(v, cell.Vcut)
    upswing = cell.gL * cell.slope * math.exp((v - cell.VT) / cell.slope)
    synaptic = ge * (E_EXC - v) + gi * (E_INH - v)
    dv = (cell.gL * (cell.EL - v) + upswing + synaptic + bias - w) / cell.C
    dw = (cell.a * (v - cell.EL) - w) / cell.tau_w
    return dv, dw


@njit(parallel=True, fastmath=True)
def advance(v, w, ge, gi, wait, counts, bias, b, cell, dt):
    decay_e = math.exp(-dt / TAU_EXC)
    decay_i = math.exp(-dt / TAU_INH)
    fired = 0
    for i in prange(v.shape[0]):
        ge[i] *= decay_e
        gi[i] *= decay_i
        if wait[i] > 0:
            wait[i] -= 1
            continue
        dv1, dw1 = derivatives(v[i], w[i], ge[i], gi[i], bias[i], cell)
        dv2, dw2 = derivatives(v[i] + dt * dv1, w[i] + dt * dw1, ge[i], gi[i], bias[i], cell)
        v[i] += 0.5 * dt * (dv1 + dv2)
        w[i] += 0.5 * dt * (dw1 + dw2)
        if v[i] >= cell.Vcut:
            v[i] = cell.Vreset
            w[i] += b[i]
            wait[i] = cell.refractory
            counts[i] += 1
            fired += 1
    return fired


@njit
def deliver(active, targets, weights, ge, gi):
    for source in np.nonzero(active)[0]:
        for k in range(targets.shape[1]):
            weight = weights[source, k]
            if weight > 0:
                ge[targets[source, k]] += weight
            else:
                gi[targets[source, k]] -= weight


@njit
def simulate(inputs, targets, weights, bias, b, cell, dt):
    n = len(bias)
    v = np.full(n, cell.EL)
    w, ge, gi = np.zeros(n), np.zeros(n), np.zeros(n)
    wait = np.zeros(n, np.int32)
    counts = np.zeros(n, np.int64)
    rate = np.empty(len(inputs))
    for step in range(len(inputs)):
        deliver(inputs[step], targets, weights, ge, gi)
        rate[step] = advance(v, w, ge, gi, wait, counts, bias, b, cell, dt) / (n * dt * 1e-3)
    return rate, counts, w


def make(rng):
    n, sources, fanout = 3500, 400, 175
    weights = rng.uniform(0.5, 3.0, (sources, fanout))
    weights[320:] *= -2
    targets = rng.integers(0, n, (sources, fanout), dtype=np.int32)
    inputs = rng.random((800, sources)) < 0.004
    return inputs, targets, weights, rng.uniform(500, 1100, n), rng.uniform(20, 100, n)


def run(inputs, targets, weights, bias, b):
    cell = Cell(281.0, 30.0, -70.6, -50.4, 2.0, 144.0, 4.0, -65.0, -40.0, 20)
    return simulate(inputs, targets, weights, bias, b, cell, 0.1)
