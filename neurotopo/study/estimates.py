"""Tasks' peak memory, and their rough time on one core of the machine in docs/performance.md."""

from neurotopo.mapping.problem import memory_needed
from neurotopo.study.engine.tasks import Cost

_PRODUCTS_PER_SECOND = 2.8e10  # multiply-adds in a single-precision matrix product
_SOLVE_SECONDS_PER_PAIR = 1.6e-9
_ITERATION_SECONDS_PER_PAIR = 5.5e-9
_BYTES_PER_SECOND = 4e8


def copying(n_points: int, n_images: int, bytes_read: float = 0) -> Cost:
    size = 4.0 * n_points * n_images
    return Cost(min(2 * size, 1e9), 0.3 + (size + bytes_read) / _BYTES_PER_SECOND, size)


def extraction(n_units: int, n_images: int, seconds_per_image: float) -> Cost:
    return Cost(3e9, 5 + n_images * seconds_per_image, 4.0 * n_units * n_images)


def mapping(n_sources: int, n_targets: int, n_images: int, n_iterations: int) -> Cost:
    pairs, responses = n_sources * n_targets, 4.0 * (n_sources + n_targets) * n_images
    per_pair = n_images / _PRODUCTS_PER_SECOND + _SOLVE_SECONDS_PER_PAIR
    per_pair += n_iterations * _ITERATION_SECONDS_PER_PAIR
    seconds = 0.1 + pairs * per_pair + 3 * responses / _BYTES_PER_SECOND
    return Cost(
        1.15 * memory_needed(n_sources, n_targets, n_images),
        seconds,
        200.0 * (n_sources + n_targets),
    )


def measuring(n_sources: int, n_targets: int, n_images: int) -> Cost:
    responses = 4.0 * (n_sources + n_targets) * n_images
    return Cost(2 * responses, 0.2 + 1e-8 * n_sources * n_targets + responses / _BYTES_PER_SECOND)


def null(n_sources: int, n_targets: int, n_images: int, n_iterations: int) -> Cost:
    memory, seconds, _ = mapping(n_sources, n_targets, n_images, n_iterations)
    return Cost(memory + 4.0 * (2 * n_sources + n_targets) * n_images, seconds + 0.1)


def encoding(n_units: int, n_voxels: int, n_images: int, n_components: int | None) -> Cost:
    rank = min(n_components or n_units, n_units, n_images)
    side = min(n_units, n_images)
    products = 1.5 * n_units * n_images * side + 6 * side**3  # the components
    products += n_voxels * rank * (n_images + 15 * rank)
    memory = 4.0 * n_images * (2 * min(n_units, 100_000) + 2 * n_voxels) + 32.0 * side**2
    return Cost(memory, 0.5 + products / _PRODUCTS_PER_SECOND)


def rdms(n_points: int, n_images: int, n_rdms: int) -> Cost:
    size = 8.0 * n_rdms * n_images**2
    return Cost(3 * size + 5e8, 0.2 + 2 * n_points * n_images**2 / _PRODUCTS_PER_SECOND, size)


def contrast(n_images: int, n_rdms: int, n_resamples: int) -> Cost:
    products = 8 * n_rdms * n_resamples * n_images**2
    return Cost(64.0 * n_rdms * n_images**2, 1 + products / _PRODUCTS_PER_SECOND)
