import math

import numpy as np
from numba import njit, prange

# Monte Carlo calibration of the GR4J rainfall-runoff model, scored by Kling-Gupta efficiency.


@njit(fastmath=True)
def s_curve1(t, x4):
    return min(t / x4, 1.0) ** 2.5


@njit(fastmath=True)
def s_curve2(t, x4):
    if t <= x4:
        return 0.5 * (t / x4) ** 2.5
    if t < 2 * x4:
        return 1 - 0.5 * (2 - t / x4) ** 2.5
    return 1.0


@njit(fastmath=True)
def convolve_step(store, ordinates, inflow):
    for k in range(len(store) - 1):
        store[k] = store[k + 1] + ordinates[k] * inflow
    store[-1] = ordinates[-1] * inflow
    return store[0]


@njit(fastmath=True)
def production(s, rain, pet, x1):
    fill = s / x1
    if rain >= pet:
        tw = math.tanh((rain - pet) / x1)
        stored = x1 * (1 - fill**2) * tw / (1 + fill * tw)
        s += stored
        excess = rain - pet - stored
    else:
        tw = math.tanh((pet - rain) / x1)
        s -= s * (2 - fill) * tw / (1 + (1 - fill) * tw)
        excess = 0.0
    percolation = s * (1 - (1 + (4 / 9 * s / x1) ** 4) ** -0.25)
    return s - percolation, excess + percolation


@njit(fastmath=True)
def gr4j(params, rain, pet):
    x1, x2, x3, x4 = params
    uh1 = np.array([s_curve1(k + 1, x4) - s_curve1(k, x4) for k in range(math.ceil(x4))])
    uh2 = np.array([s_curve2(k + 1, x4) - s_curve2(k, x4) for k in range(math.ceil(2 * x4))])
    slow, quick = np.zeros_like(uh1), np.zeros_like(uh2)
    s, r = 0.3 * x1, 0.5 * x3
    flow = np.empty(len(rain))
    for day in range(len(rain)):
        s, effective = production(s, rain[day], pet[day], x1)
        q9 = convolve_step(slow, uh1, 0.9 * effective)
        q1 = convolve_step(quick, uh2, 0.1 * effective)
        exchange = x2 * (r / x3) ** 3.5
        r = max(0.0, r + q9 + exchange)
        release = r * (1 - (1 + (r / x3) ** 4) ** -0.25)
        r -= release
        flow[day] = release + max(0.0, q1 + exchange)
    return flow


@njit(fastmath=True)
def kge(sim, obs):
    ms, mo, ss, so = sim.mean(), obs.mean(), sim.std(), obs.std()
    corr = np.mean((sim - ms) * (obs - mo)) / (ss * so)
    return 1 - math.sqrt((corr - 1) ** 2 + (ss / so - 1) ** 2 + (ms / mo - 1) ** 2)


@njit(parallel=True, fastmath=True)
def calibrate(samples, rain, pet, observed, warmup):
    score = np.empty(samples.shape[0])
    for i in prange(samples.shape[0]):
        score[i] = kge(gr4j(samples[i], rain, pet)[warmup:], observed[warmup:])
    return score


def make(rng):
    days = 4 * 365
    rain = rng.gamma(0.8, 9.0, days) * (rng.random(days) < 0.45)
    pet = 2.0 - 1.6 * np.cos(2 * np.pi * np.arange(days) / 365)
    response = 0.65 * 0.3 * 0.7 ** np.arange(30) + 0.35 / 30
    observed = 0.45 * np.convolve(rain, response)[:days] * rng.lognormal(0, 0.1, days)
    return rng.uniform([100, -3, 20, 0.6], [1200, 2, 300, 4.0], (800, 4)), rain, pet, observed


def run(samples, rain, pet, observed):
    score = calibrate(samples, rain, pet, observed, 365)
    return score, gr4j(samples[score.argmax()], rain, pet)
