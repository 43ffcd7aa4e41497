"""Running an exported model. Nothing here imports torch."""

from dgscale.infer.predictor import Prediction, Predictor

__all__ = ["Prediction", "Predictor"]
