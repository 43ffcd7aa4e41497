"""FSDCL (Jeon et al. 2021): feature stylization and domain-aware contrastive learning."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dgscale.flags import option
from dgscale.methods.base import Method, MethodOptions, Noise, cross_entropy
from dgscale.nn import FeatureStylizer, consistency_loss, domain_contrastive_loss
from dgscale.nn.backbone import Backbone
from dgscale.nn.batch import Batch
from dgscale.nn.ranks import widen
from dgscale.nn.stylizers import Band

# Where the paper and its released code disagree.
_READINGS = ("default", "paper", "released")
_DISPUTED: dict[str, tuple[Any, Any, Any]] = {
    "scale_on": ("variance", "variance", "deviation"),
    "draws": ("image", "batch", "image"),
    "draw_gradient": (False, True, False),
    "consistency": ("softened", "sharpened", "softened"),
    "consistency_weight": (1.7, 0.3, 12.0),
    "consistency_per_class": (False, False, True),
    "contrast_weight": (0.3, 12.0, 0.3),
    "positives": ("inside", "outside", "inside"),
}


@dataclass(frozen=True)
class FSDCLOptions(MethodOptions):
    site: str = option("stage2", "Where styles change: stem, stage1 to stage4, or a module's name.", metavar="NAME")
    band: Band = option("low", "The frequency band that is restyled.")
    mean_scale: float = option(10.0, "Widens the Gaussian of new means.", at_least=0)
    std_scale: float = option(10.0, "Widens the Gaussian of new deviations.", at_least=0)
    stylized_ce: bool = option(False, "Put the stylized rows in the cross-entropy too.")
    stylized_stats: bool = option(True, "Let the stylized rows move BatchNorm's running averages.")
    consistency_temperature: float = option(0.5, "Temperature of the plain prediction.", above=0)
    contrast: Literal["domain", "plain"] = option("domain", "plain keeps pairs that differ in both class and domain.")
    contrast_temperature: float = option(0.15, "Temperature of the similarities.", above=0)

    reading: Literal["default", "paper", "released"] = option(
        "default", "Sets the options below, except any that you give.", section="where paper and code disagree"
    )
    scale_on: Literal["variance", "deviation"] | None = option(None, "What the two scales multiply.")
    draws: Literal["image", "batch"] | None = option(None, "One new style an image, or one a batch.")
    draw_gradient: bool | None = option(None, "Let gradients pass through the drawn style.")
    consistency: Literal["sharpened", "softened"] | None = option(None, "The form of the consistency term.")
    consistency_weight: float | None = option(None, "0 turns the term off.", at_least=0)
    consistency_per_class: bool | None = option(None, "Divide the consistency term by the class count.")
    contrast_weight: float | None = option(None, "0 turns the term off.", at_least=0)
    positives: Literal["outside", "inside"] | None = option(None, "Average outside the logarithm, or sum inside.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, values in _DISPUTED.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, values[_READINGS.index(self.reading)])


class FSDCL(Method):
    Options = FSDCLOptions

    def __init__(self, backbone: Backbone, options: Any, dropout: float = 0.0) -> None:
        super().__init__(backbone, options, dropout)
        self.stylizer = FeatureStylizer(
            options.mean_scale, options.std_scale, options.band, options.scale_on, options.draws, options.draw_gradient
        )
        self.tap = backbone.attach(
            options.site, self.stylizer, "--method.site", appends=True, tracks=options.stylized_stats
        )

    def draw(self, rng: np.random.Generator, domains: NDArray[np.integer]) -> Noise:
        return super().draw(rng, domains) | {"style": self.stylizer.draw(rng, len(domains), self.tap.layout.channels)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Equation 11."""
        options, labels = self.options, batch.labels
        self.tap.arguments = (batch.noise["style"], batch.rows)
        _, embeddings, logits = self.classify(batch)
        plain, stylized = logits.chunk(2)
        supervised = (logits, labels.repeat(2)) if options.stylized_ce else (plain, labels)
        terms = {"cross_entropy": cross_entropy(*supervised)}
        if options.consistency_weight:
            weight = options.consistency_weight / (logits.shape[1] if options.consistency_per_class else 1)
            distance = consistency_loss(plain, stylized, options.consistency_temperature, options.consistency)
            terms["consistency"] = weight * distance
        if options.contrast_weight:
            terms["contrast"] = options.contrast_weight * self._contrast(embeddings, batch)
        return terms

    def _contrast(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """This rank's rows are the anchors, set against the plain and stylized rows of every rank."""
        rows = batch.rows
        pairs = rows.gather(torch.stack(widen(embeddings).chunk(2), dim=1))  # [total, 2, D]
        return domain_contrastive_loss(
            torch.cat(pairs.unbind(1)),
            batch.all_labels.repeat(2),
            batch.all_domains.repeat(2),
            self.options.contrast_temperature,
            positives=self.options.positives,
            domain_aware=self.options.contrast == "domain",
            anchors=torch.cat([rows.positions, rows.positions + rows.total]),
        )
