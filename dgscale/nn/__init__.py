"""The stylizers, decoders and losses, for use in any training loop."""

from dgscale.nn.decoders import LightDecoder, MirrorDecoder
from dgscale.nn.losses import consistency_loss, domain_contrastive_loss, edge_loss
from dgscale.nn.ranks import Rows
from dgscale.nn.stylizers import FeatureStylizer, MixStyle

__all__ = [
    "FeatureStylizer",
    "LightDecoder",
    "MirrorDecoder",
    "MixStyle",
    "Rows",
    "consistency_loss",
    "domain_contrastive_loss",
    "edge_loss",
]
