"""MixStyle (Zhou et al. 2021): blend each image's feature statistics with another's."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dgscale.flags import option
from dgscale.methods.base import MethodOptions, Noise
from dgscale.methods.erm import ERM
from dgscale.nn import MixStyle
from dgscale.nn.backbone import Backbone, Output
from dgscale.nn.batch import Batch


@dataclass(frozen=True)
class MixStyleOptions(MethodOptions):
    sites: tuple[str, ...] = option(
        ("stage1", "stage2"), "Where styles mix: stem, stage1 to stage4, or modules' names. Default: stage1 stage2."
    )
    probability: float = option(0.5, "Chance that a site acts on a batch.", at_least=0, at_most=1)
    alpha: float = option(0.1, "Blend weights are drawn from Beta(alpha, alpha).", above=0)
    partners: Literal["any", "other-domain"] = option("any", "Whose style an image takes.")


class MixStyleMethod(ERM):
    Options = MixStyleOptions

    def __init__(self, backbone: Backbone, options: MixStyleOptions, dropout: float = 0.0) -> None:
        super().__init__(backbone, options, dropout)
        self.stylizer = MixStyle(options.probability, options.alpha, options.partners)
        sites = dict.fromkeys(options.sites) if options.probability else {}
        self.taps = {f"mix.{site}": backbone.attach(site, self.stylizer, "--method.sites") for site in sites}

    def draw(self, rng: np.random.Generator, domains: NDArray[np.integer]) -> Noise:
        return super().draw(rng, domains) | {name: self.stylizer.draw(rng, domains) for name in self.taps}

    def classify(self, batch: Batch) -> Output:
        for name, tap in self.taps.items():
            tap.arguments = (batch.noise[name], batch.rows)
        return super().classify(batch)
