"""scikit-learn's neighbour and clustering estimators, on Gunwale's exact kernels.

They take scikit-learn's parameters, and `device` and `memory` as `gunwale.knn` does. Those that
choose among scikit-learn's own algorithms have no effect.
"""

from gunwale.sklearn._density import DBSCAN, HDBSCAN
from gunwale.sklearn._kmeans import KMeans
from gunwale.sklearn._neighbors import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)
from gunwale.sklearn._prediction import KNeighborsClassifier, KNeighborsRegressor
from gunwale.sklearn._scores import silhouette_samples, silhouette_score

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsTransformer",
    "silhouette_samples",
    "silhouette_score",
]
