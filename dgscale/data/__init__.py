"""Finding, splitting, sampling and augmenting images. Only `loader` imports torch."""
