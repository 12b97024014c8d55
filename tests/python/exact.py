"""Every metric in 100-digit arithmetic, which neither rounds nor overflows."""

import mpmath
import numpy as np

mpmath.mp.dps = 100


def distance(a, b, metric, p=None, w=None):
    """`w` holds the weights, or for seuclidean the inverse variances."""
    a, b = ([mpmath.mpf(value) for value in row.tolist()] for row in (a, b))
    w = [mpmath.mpf(1)] * len(a) if w is None else [mpmath.mpf(value) for value in w]

    def total(term):
        return mpmath.fsum(weight * term(u, v) for weight, u, v in zip(w, a, b, strict=True))

    if metric == "correlation":
        means = total(lambda u, v: u) / sum(w), total(lambda u, v: v) / sum(w)
        a, b = [u - means[0] for u in a], [v - means[1] for v in b]
    match metric:
        case "euclidean" | "seuclidean":
            return mpmath.sqrt(total(lambda u, v: (u - v) ** 2))
        case "sqeuclidean":
            return total(lambda u, v: (u - v) ** 2)
        case "cityblock":
            return total(lambda u, v: abs(u - v))
        case "chebyshev":
            return max(abs(u - v) for weight, u, v in zip(w, a, b, strict=True) if weight)
        case "minkowski":
            return total(lambda u, v: abs(u - v) ** p) ** (1 / mpmath.mpf(p))
        case "hamming":
            return total(lambda u, v: u != v) / sum(w)
        case "jaccard":
            return total(lambda u, v: bool(u) != bool(v)) / total(lambda u, v: bool(u or v))
        case "canberra":
            return total(lambda u, v: abs(u - v) / (abs(u) + abs(v)) if u or v else 0)
        case "braycurtis":
            return total(lambda u, v: abs(u - v)) / total(lambda u, v: abs(u + v))
        case "cosine" | "correlation":
            lengths = mpmath.sqrt(total(lambda u, v: u * u) * total(lambda u, v: v * v))
            return 1 - total(lambda u, v: u * v) / lengths
    assert metric == "jensenshannon"
    a, b = [u / sum(a) for u in a], [v / sum(b) for v in b]
    terms = total(lambda u, v: sum(t * mpmath.log(2 * t / (u + v)) for t in (u, v) if t))
    return mpmath.sqrt(max(terms, 0) / 2)


def cdist(x, y, metric, p=None, w=None):
    """Each rounded once to float64."""
    return np.array([[float(distance(a, b, metric, p, w)) for b in y] for a in x])
