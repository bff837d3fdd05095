"""Particles, fields on grids, and quantum states."""

from typing import Any

import numpy as np

from benchmarks.wide.workload import Array, integers, normal, uniform, workload


@workload(uniform(6000, 3, high=20), integers(6000, 42, below=6000, dtype=np.int32))
def morse_forces(xp: Any, positions: Array, neighbours: Array) -> Array:
    """From neighbour lists, in a periodic box."""
    d = positions[neighbours] - positions[:, None]
    d = d - 20 * xp.round(d / 20)
    r = xp.sqrt((d**2).sum(axis=-1) + 1e-12)
    decay = xp.exp(-0.8 * (r - 1.5))
    pull = xp.where(r < 9, 1.6 * decay * (1 - decay) / r, 0)
    return (pull[..., None] * d).sum(axis=1)


@workload(normal(700, 3), uniform(700))
def gravity(xp: Any, positions: Array, masses: Array) -> Array:
    d = positions[None, :, :] - positions[:, None, :]
    r = xp.sqrt((d * d).sum(axis=2) + 0.01)
    return xp.einsum("ijk,ij,j->ik", d, 1 / r**3, masses)


_VELOCITIES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
_WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4


@workload(uniform(400, 150, 9, low=0.09, high=0.13))
def lattice_boltzmann(xp: Any, f: Array) -> Array:
    c = xp.array(_VELOCITIES, dtype=float)
    density = f.sum(axis=2, keepdims=True)
    u = f @ c / density
    cu = u @ c.T
    speed = (u**2).sum(axis=2, keepdims=True)
    equilibrium = density * xp.array(_WEIGHTS) * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * speed)
    f = f + (equilibrium - f) / 0.6
    streamed = [xp.roll(f[:, :, k], shift, axis=(0, 1)) for k, shift in enumerate(_VELOCITIES)]
    return xp.stack(streamed, axis=2)


@workload(uniform(361, 720, low=9, high=11), normal(361, 720), normal(361, 720))
def shallow_water(xp: Any, h: Array, u: Array, v: Array) -> Array:
    def slope(field: Array, axis: int) -> Array:
        return (xp.roll(field, -1, axis) - xp.roll(field, 1, axis)) / 2

    dh = -slope(h * u, 1) - slope(h * v, 0)
    du = -u * slope(u, 1) - v * slope(u, 0) - 9.81 * slope(h, 1) + 0.1 * v
    dv = -u * slope(v, 1) - v * slope(v, 0) - 9.81 * slope(h, 0) - 0.1 * u
    return h + 0.01 * dh, u + 0.01 * du, v + 0.01 * dv


_VOLUME = normal(90, 110, 130, dtype=np.float32)


@workload(_VOLUME, _VOLUME, uniform(90, 110, 130, high=0.4, dtype=np.float32))
def acoustic_wave(xp: Any, now: Array, before: Array, speed: Array) -> Array:
    p = xp.pad(now, 1, mode="edge")
    along_z = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1]
    along_y = p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
    along_x = p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2]
    return 2 * now - before + speed**2 * (along_x + along_y + along_z - 6 * now)


def _grid_triangles(_: np.random.Generator) -> np.ndarray:
    corner = np.arange(160 * 160).reshape(160, 160)[:-1, :-1].reshape(-1, 1)
    return np.concatenate([corner + np.array(x) for x in ([0, 160, 1], [161, 1, 160])])


def _grid_points(rng: np.random.Generator) -> np.ndarray:
    return np.indices((160, 160)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, (160 * 160, 2))


def _element_loads(xp: Any, points: Array, triangles: Array, u: Array) -> Array:
    corners = points[triangles]
    edges = xp.roll(corners, -1, axis=1) - xp.roll(corners, 1, axis=1)
    area = xp.abs(edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0]) / 2
    stiffness = xp.einsum("eid,ejd->eij", edges, edges) / (4 * area[:, None, None])
    return xp.einsum("eij,ej->ei", stiffness, u[triangles])


def _jax_finite_elements(jax: Any, points: Array, triangles: Array, u: Array) -> Array:
    loads = _element_loads(jax.numpy, points, triangles, u)
    return jax.numpy.zeros_like(u).at[triangles].add(loads)


@workload(_grid_points, _grid_triangles, normal(160 * 160), jax=_jax_finite_elements)
def finite_elements(xp: Any, points: Array, triangles: Array, u: Array) -> Array:
    residual = xp.zeros_like(u)
    xp.add.at(residual, triangles, _element_loads(xp, points, triangles, u))
    return residual


def _push(xp: Any, deposit: Any, x: Array, v: Array) -> Array:
    left = xp.floor(x).astype(int)
    right = (left + 1) % 500
    share = x - left
    charge = deposit(left, 1 - share) + deposit(right, share)
    field = xp.cumsum(charge / charge.mean() - 1)
    v = v + 0.1 * (field[left] * (1 - share) + field[right] * share)
    return (x + 0.1 * v) % 500, v


def _jax_particle_in_cell(jax: Any, x: Array, v: Array) -> Array:
    return _push(jax.numpy, lambda cells, w: jax.numpy.bincount(cells, w, length=500), x, v)


@workload(uniform(300_000, high=500), normal(300_000), jax=_jax_particle_in_cell)
def particle_in_cell(xp: Any, x: Array, v: Array) -> Array:
    return _push(xp, lambda cells, w: xp.bincount(cells, w, minlength=500), x, v)


@workload(uniform(300, 60, low=200, high=300), uniform(300, 60, 36, high=0.1))
def radiative_transfer(xp: Any, temperature: Array, thickness: Array) -> Array:
    """The radiance that leaves each column of layers, in each band."""
    wavenumber = xp.linspace(200, 2000, 36)
    planck = 1.191e-8 * wavenumber**3 / xp.expm1(1.4388 * wavenumber / temperature[..., None])
    above = xp.cumsum(thickness, axis=1) - thickness
    return (planck * (1 - xp.exp(-thickness)) * xp.exp(-above)).sum(axis=1)


@workload(normal(2**16, dtype=np.complex128), normal(16, 2, 2, dtype=np.complex128, scale=0.5))
def quantum_gates(xp: Any, state: Array, gates: Array) -> Array:
    state = state.reshape((2,) * 16)
    for qubit in range(16):
        state = xp.moveaxis(xp.tensordot(gates[qubit], state, axes=(1, qubit)), 0, qubit)
    return state.reshape(-1)


@workload(normal(90, 5, 90), normal(90, 3, 90), normal(5, 5, 3, 3))
def matrix_product_state(xp: Any, environment: Array, site: Array, operator: Array) -> Array:
    grown = xp.tensordot(environment, site, axes=(0, 0))
    grown = xp.tensordot(grown, operator, axes=([0, 2], [0, 2]))
    return xp.tensordot(grown, site, axes=([0, 3], [0, 1]))


@workload(integers(900, 1100, below=2, dtype=np.int8), uniform(900, 1100, dtype=np.float32))
def ising_sweep(xp: Any, bits: Array, chance: Array) -> Array:
    spins = 2 * bits - 1
    around = sum(xp.roll(spins, shift, axis) for shift in (-1, 1) for axis in (0, 1))
    is_black = (xp.arange(900)[:, None] + xp.arange(1100)) % 2 == 0
    flips = is_black & (chance < xp.exp(-0.88 * (spins * around).astype(xp.float32)))
    return xp.where(flips, -spins, spins)
