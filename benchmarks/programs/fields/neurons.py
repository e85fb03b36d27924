from collections import namedtuple
from math import exp, expm1

import numpy as np
from numba import njit, prange

# Step-current responses of a heterogeneous Hodgkin-Huxley population (Rush-Larsen): spikes and
# latency.

Membrane = namedtuple("Membrane", "cm e_na e_k e_leak g_leak celsius")
V_REST = -65.0


@njit(fastmath=True)
def vtrap(x, y):
    if abs(x / y) < 1e-6:
        return y * (1.0 - 0.5 * x / y)
    return x / expm1(x / y)


@njit(fastmath=True)
def rates(v):
    alpha = (
        0.1 * vtrap(-(v + 40.0), 10.0),
        0.07 * exp(-(v + 65.0) / 20.0),
        0.01 * vtrap(-(v + 55.0), 10.0),
    )
    beta = (
        4.0 * exp(-(v + 65.0) / 18.0),
        1.0 / (1.0 + exp(-(v + 35.0) / 10.0)),
        0.125 * exp(-(v + 65.0) / 80.0),
    )
    return alpha, beta


@njit(fastmath=True)
def advance_gates(gates, v, dt):
    alpha, beta = rates(v)
    for g in range(3):
        total = alpha[g] + beta[g]
        steady = alpha[g] / total
        gates[g] = steady + (gates[g] - steady) * exp(-dt * total)


@njit(fastmath=True)
def advance_voltage(v, gates, g_na, g_k, current, mem, dt):
    m, h, n = gates
    na, k = g_na * m**3 * h, g_k * n**4
    drive = na * mem.e_na + k * mem.e_k + mem.g_leak * mem.e_leak + current
    return (mem.cm / dt * v + drive) / (mem.cm / dt + na + k + mem.g_leak)


@njit(parallel=True, fastmath=True)
def simulate(g_na, g_k, amplitude, protocol, mem, dt):
    ncell = len(amplitude)
    phi = 3.0 ** ((mem.celsius - 6.3) / 10.0)
    spikes = np.zeros(ncell, np.int64)
    latency = np.full(ncell, -1.0)
    v_mean = np.empty(ncell)
    for c in prange(ncell):
        v = V_REST
        gates = np.empty(3)
        a0, b0 = rates(v)
        for g in range(3):
            gates[g] = a0[g] / (a0[g] + b0[g])
        acc = 0.0
        for step in range(len(protocol)):
            advance_gates(gates, v, phi * dt)
            v_new = advance_voltage(
                v, gates, g_na[c], g_k[c], amplitude[c] * protocol[step], mem, dt
            )
            if v < 0.0 <= v_new:
                if spikes[c] == 0:
                    latency[c] = dt * (step - v / (v_new - v))
                spikes[c] += 1
            v = v_new
            acc += v
        v_mean[c] = acc / len(protocol)
    return spikes, latency, v_mean


def make(rng):
    n, dt = 320, 0.025
    t = np.arange(3200) * dt
    protocol = ((t >= 5.0) & (t < 70.0)).astype(float)
    return rng.normal(120, 8, n), rng.normal(36, 2, n), rng.uniform(0, 25, n), protocol, dt


def run(g_na, g_k, amplitude, protocol, dt):
    return simulate(g_na, g_k, amplitude, protocol, Membrane(1.0, 50.0, -77.0, -54.4, 0.3, 6.3), dt)
