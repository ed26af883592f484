"""The weights of a mixture whose components are known, by EM."""

from priorfit.core.kernels.compiled import Lines, Out, Vector, kernel


@kernel
def mix(
    likelihoods: Lines,
    first: int,
    least: float,
    steps: int,
    weights: Out[Vector],
    counts: Out[Vector],
) -> None:
    """With one pseudo-count, and `least` of the weight on the `first` components."""
    size = len(weights)
    for _ in range(steps):
        counts[:] = 0
        for row in likelihoods:
            total = 0.0
            for at in range(size):
                total += row[at] * weights[at]
            for at in range(size):
                counts[at] += row[at] / total
        lack = least
        for at in range(size):
            weights[at] = (counts[at] * weights[at] + 1 / size) / (len(likelihoods) + 1)
            lack -= weights[at] * (at < first)
        for at in range(size if lack > 0 else 0):
            weights[at] += lack / first if at < first else -weights[at] * lack / (1 - least + lack)
