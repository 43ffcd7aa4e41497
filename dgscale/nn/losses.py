"""The papers' losses. Each runs in at least fp32, inside an autocast region too."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from dgscale.nn.ranks import widen


def domain_contrastive_loss(
    embeddings: Tensor,
    labels: Tensor,
    domains: Tensor,
    temperature: float = 0.15,
    *,
    positives: Literal["outside", "inside"] = "outside",
    domain_aware: bool = True,
    anchors: Tensor | None = None,
) -> Tensor:
    """FSDCL's equation 10, as a mean over the anchors that have a positive; 0 if none has.

    embeddings: `[N, D]`, L2-normalised here. labels, domains: `[N]`.
    positives: averaged `outside` the logarithm (the paper) or summed `inside` it (the released code).
    domain_aware: leave out pairs that differ in both class and domain. Without it this is equation 9.
    anchors: the rows that act as anchors; all of them by default.
    """
    with torch.autocast(embeddings.device.type, enabled=False):
        unit = F.normalize(widen(embeddings), dim=1)
        everyone = torch.arange(len(unit), device=unit.device)
        anchors = everyone if anchors is None else anchors
        similarity = unit[anchors] @ unit.T / temperature
        others = anchors[:, None] != everyone
        positive = others & (labels[anchors, None] == labels)
        compared = positive | (others & (domains[anchors, None] == domains)) if domain_aware else others
        count = positive.sum(1)
        # A finite floor, since an anchor with nothing to compare would turn -inf into NaN gradients.
        floor = torch.finfo(similarity.dtype).min / 2
        if positives == "outside":
            pull = (similarity * positive).sum(1) / count.clamp_min(1)
        else:
            pull = similarity.masked_fill(~positive, floor).logsumexp(1)
        each = similarity.masked_fill(~compared, floor).logsumexp(1) - pull
        return torch.where(count > 0, each, 0).sum() / (count > 0).sum().clamp_min(1)


def consistency_loss(
    plain: Tensor, stylized: Tensor, temperature: float = 0.5, form: Literal["sharpened", "softened"] = "sharpened"
) -> Tensor:
    """How far the stylized rows' predictions are from the plain rows', as a mean over rows. Both are logits `[N, K]`.

    sharpened: FSDCL's equation 8, the cross-entropy to a fixed target softmax(plain / temperature).
    softened: the released code's KL divergence to softmax(plain * temperature), with gradient through both sides.
    """
    log_stylized = widen(stylized).log_softmax(1)
    if form == "sharpened":
        return -((widen(plain.detach()) / temperature).softmax(1) * log_stylized).sum(1).mean()
    log_target = (widen(plain) * temperature).log_softmax(1)
    return (log_target.exp() * (log_target - log_stylized)).sum(1).mean()


def edge_loss(logits: Tensor, edges: Tensor, smoothing: float = 1.0) -> Tensor:
    """SAFS's structural loss (equation 5): binary cross-entropy plus Dice for each image, averaged over images.

    logits and edges (0 or 1): `[N, H, W]` or `[N, 1, H, W]`.
    """
    logits = widen(logits).flatten(1)
    edges = edges.flatten(1).to(logits.dtype)
    predicted = logits.sigmoid()
    dice = 1 - (2 * (predicted * edges).sum(1) + smoothing) / (predicted.sum(1) + edges.sum(1) + smoothing)
    return F.binary_cross_entropy_with_logits(logits, edges) + dice.mean()
