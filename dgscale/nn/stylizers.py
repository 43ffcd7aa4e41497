"""Restyling of NCHW feature maps.

A stylizer's randomness comes in as `noise`, drawn for the whole global batch by its `draw` before the forward pass. So
the result is the same on any number of ranks and when a checkpointed block runs twice. Given no noise, a stylizer
draws some from torch's generator.
"""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from dgscale.nn.ranks import Rows, widen

Band = Literal["low", "high", "all"]

EPS = 1e-6  # Added to a channel's variance, so that a constant channel stays finite.
_TINY = 1e-24  # Keeps the gradient of a square root finite at 0.


def _seeded_by_torch() -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, ())))


class FeatureStylizer(nn.Module):
    """FSDCL's feature stylization (Jeon et al. 2021, equations 2 to 7). It acts in evaluation mode too."""

    def __init__(
        self,
        mean_scale: float = 10.0,
        std_scale: float = 10.0,
        band: Band = "low",
        scale_on: Literal["variance", "deviation"] = "variance",
        draws: Literal["image", "batch"] = "image",
        draw_gradient: bool = False,
    ) -> None:
        super().__init__()
        power = 0.5 if scale_on == "variance" else 1.0
        self.mean_spread, self.std_spread = mean_scale**power, std_scale**power
        self.band, self.draws, self.draw_gradient = band, draws, draw_gradient

    def draw(self, rng: np.random.Generator, total: int, channels: int) -> NDArray[np.float32]:
        """Standard normal values for the new means and deviations, `[total, 2, channels]`."""
        noise = rng.standard_normal((total if self.draws == "image" else 1, 2, channels), dtype=np.float32)
        return noise if self.draws == "image" else noise.repeat(total, axis=0)

    def forward(self, features: Tensor, noise: Tensor | None = None, rows: Rows | None = None) -> Tensor:
        """`[rows, C, H, W]` to the same shape and type."""
        rows = rows or Rows.whole(features)
        if noise is None:
            noise = torch.from_numpy(self.draw(_seeded_by_torch(), rows.total, features.shape[1])).to(features.device)
        with torch.autocast(features.device.type, enabled=False):
            wide = widen(features)
            band = self._band(wide)
            mean, std = _batch_statistics(band, rows)
            noise = noise[rows.positions].to(wide.dtype)
            new_mean = self._sample(mean, self.mean_spread, noise[:, 0])
            new_std = self._sample(std, self.std_spread, noise[:, 1])
            # Equations 6 and 7, as the change to the band: the rest of the map passes through untouched.
            gain = (new_std / std - 1)[..., None, None]
            change = (band - mean[:, None, None]) * gain + (new_mean - mean)[..., None, None]
            if change.shape != wide.shape:
                change = F.interpolate(change, size=wide.shape[2:], mode="nearest")
            return (wide + change).to(features.dtype)

    def _band(self, features: Tensor) -> Tensor:
        """Equation 2. On even sides the low band stays pooled: it has the same statistics at a quarter of the size."""
        if self.band == "all":
            return features
        height, width = features.shape[2:]
        pooled = F.avg_pool2d(features, (min(2, height), min(2, width)))
        if self.band == "low" and height % 2 == 0 and width % 2 == 0:
            return pooled
        low = F.interpolate(pooled, size=(height, width), mode="nearest")
        return low if self.band == "low" else features - low

    def _sample(self, statistic: Tensor, spread: float, noise: Tensor) -> Tensor:
        """Equations 4 and 5: a Gaussian fitted across the channels of `statistic`, widened by `spread`."""
        variance, centre = torch.var_mean(statistic if self.draw_gradient else statistic.detach(), correction=0)
        return centre + spread * (variance + _TINY).sqrt() * noise


def _batch_statistics(band: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
    """Equation 3: each channel's mean and deviation over the global batch."""
    variance, mean = torch.var_mean(band, dim=(0, 2, 3), correction=0)
    if rows.ranks > 1:
        # In float64, subtracting the squared mean loses nothing that fp32 could hold.
        moments = torch.stack([mean.double(), variance.double() + mean.double().square()])
        first, second = rows.sum_over_ranks(moments * (len(band) / rows.total))
        mean, variance = first.to(band.dtype), (second - first.square()).clamp_min(0).to(band.dtype)
    return mean, (variance + EPS).sqrt()


class MixStyle(nn.Module):
    """MixStyle (Zhou et al. 2021), which is SAFS's equations 2 to 4. It does nothing in evaluation mode."""

    def __init__(
        self, probability: float = 0.5, alpha: float = 0.1, partners: Literal["any", "other-domain"] = "any"
    ) -> None:
        super().__init__()
        self.probability, self.alpha, self.partners = probability, alpha, partners

    def draw(self, rng: np.random.Generator, domains: NDArray[np.integer]) -> NDArray[np.float32]:
        """For each row, its partner's position and the partner's share of the blend: `[total, 2]`.

        A batch that is left alone has shares of 0, so the forward pass has no branch.
        """
        total = len(domains)
        order = rng.permutation(total)
        partner = np.empty(total, np.int64)
        partner[order] = np.roll(order, 1)  # One cycle through the batch: no row is its own partner.
        if self.partners == "other-domain" and len(present := np.unique(domains)) > 1:
            for domain in present:
                inside = domains == domain
                partner[inside] = rng.choice(np.flatnonzero(~inside), int(inside.sum()))
        share = rng.beta(self.alpha, self.alpha, total) * (rng.random() < self.probability)
        return np.stack([partner, share], axis=1).astype(np.float32)

    def forward(self, features: Tensor, noise: Tensor | None = None, rows: Rows | None = None) -> Tensor:
        """`[rows, C, H, W]` to the same shape and type."""
        if not self.training:
            return features
        rows = rows or Rows.whole(features)
        if noise is None:
            if self.partners == "other-domain":
                raise ValueError("Partners from another domain need noise from draw(rng, domains).")
            noise = torch.from_numpy(self.draw(_seeded_by_torch(), np.zeros(rows.total, int))).to(features.device)
        with torch.autocast(features.device.type, enabled=False):
            variance, mean = torch.var_mean(widen(features.detach()), dim=(2, 3), correction=0)
            std = (variance + EPS).sqrt()
            partner, share = noise[rows.positions].unbind(1)
            own = torch.stack([mean, std], dim=1)
            other = rows.gather(own)[partner.long()]
            new_mean, new_std = (own + share[:, None, None] * (other - own)).unbind(1)
            gain = new_std / std
            shift = new_mean - mean * gain
            return torch.addcmul(shift[..., None, None], features, gain[..., None, None]).to(features.dtype)
