"""Points, rotations, rays and meshes."""

from typing import Any

import numpy as np

from benchmarks.wide.workload import Array, integers, normal, uniform, workload

f32 = np.float32


@workload(normal(150_000, 4), normal(150_000, 3))
def quaternion_rotation(xp: Any, q: Array, v: Array) -> Array:
    q = q / xp.linalg.norm(q, axis=1, keepdims=True)
    twist = 2 * xp.cross(q[:, 1:], v)
    return v + q[:, :1] * twist + xp.cross(q[:, 1:], twist)


@workload(normal(180, 240, 3, dtype=f32), normal(23, 3, scale=6, dtype=f32), uniform(23, dtype=f32))
def ray_spheres(xp: Any, rays: Array, centres: Array, radii: Array) -> Array:
    """A soft edge keeps rounding from deciding whether a ray hits."""
    rays = rays / xp.linalg.norm(rays, axis=-1, keepdims=True)
    along = rays @ centres.T
    discriminant = along**2 - (centres**2).sum(axis=1) + radii**2
    depth = along - xp.sqrt(xp.maximum(discriminant, 0.01))
    cover = xp.clip(discriminant, 0, 1)
    return xp.where(depth > 0, cover * depth / (1 + depth**2), 0).max(axis=-1)


@workload(uniform(900, 2, low=-1.4, high=1.4), uniform(650, 2, low=-1.4, high=1.4))
def haversine(xp: Any, homes: Array, shops: Array) -> Array:
    lat, lon = homes[:, :1], homes[:, 1:]
    north = xp.sin((shops[:, 0] - lat) / 2) ** 2
    east = xp.cos(lat) * xp.cos(shops[:, 0]) * xp.sin((shops[:, 1] - lon) / 2) ** 2
    return (2 * 6371 * xp.arcsin(xp.sqrt(north + east))).min(axis=1)


@workload(normal(20_000, 2), normal(75, 2))
def points_in_polygon(xp: Any, points: Array, polygon: Array) -> Array:
    x, y = points[:, :1], points[:, 1:]
    x0, y0 = polygon.T
    x1, y1 = xp.roll(polygon, -1, axis=0).T
    crosses = ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return crosses.sum(axis=1) % 2 == 1


@workload(
    normal(30_000, 3, dtype=f32),
    normal(52, 3, 4, dtype=f32),
    integers(30_000, 4, below=52, dtype=np.uint8),
    uniform(30_000, 4, dtype=f32),
)
def skinning(xp: Any, vertices: Array, poses: Array, bones: Array, weights: Array) -> Array:
    blended = (weights[:, :, None, None] * poses[bones]).sum(axis=1)
    return (blended[:, :, :3] @ vertices[:, :, None])[:, :, 0] + blended[:, :, 3]


@workload(normal(130, 170, 3), differentiated=(0,))
def cloth_gradient(xp: Any, sheet: Array) -> Array:
    stretch = sum(
        ((xp.linalg.norm(xp.diff(sheet, axis=axis), axis=-1) - 1) ** 2).sum() for axis in (0, 1)
    )
    bend = (xp.diff(sheet, 2, axis=0) ** 2).sum() + (xp.diff(sheet, 2, axis=1) ** 2).sum()
    return stretch + 0.1 * bend + 9.81 * sheet[..., 2].sum()


@workload(normal(1100, 3, dtype=f32), normal(1400, 3, dtype=f32), differentiated=(0,))
def chamfer_gradient(xp: Any, cloud: Array, target: Array) -> Array:
    distances = ((cloud[:, None] - target) ** 2).sum(axis=-1)
    return distances.min(axis=1).mean() + distances.min(axis=0).mean()
