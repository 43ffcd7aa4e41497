"""Image classifiers that hold up on visual domains they never saw."""

__version__ = "0.1.0"
