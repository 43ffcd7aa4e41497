"""SAFS (Cheraghalikhani et al. 2024): MixStyle, plus a decoder that must still find the input's edges."""

from dataclasses import dataclass
from typing import Literal

from timm.models.resnet import Bottleneck, ResNet
from torch import Tensor, nn

from dgscale.errors import DgscaleError
from dgscale.flags import option
from dgscale.methods.base import cross_entropy
from dgscale.methods.mixstyle import MixStyleMethod, MixStyleOptions
from dgscale.nn import LightDecoder, MirrorDecoder, edge_loss
from dgscale.nn.backbone import Backbone
from dgscale.nn.batch import Batch
from dgscale.nn.batchnorm import convert_batchnorm


@dataclass(frozen=True)
class SAFSOptions(MixStyleOptions):
    probability: float = option(0.8, "Chance that a site acts on a batch; 0 for edges alone.", at_least=0, at_most=1)
    edge_weight: float = option(0.05, "Weight of the edge loss; 0 for stylization alone.", at_least=0)
    decoder: Literal["paper", "light"] = option("paper", "A mirror of the encoder, or a few narrow convolutions.")


class EdgeHead(nn.Module):
    """A decoder sized for a backbone's last feature map, and its loss."""

    def __init__(self, backbone: Backbone, kind: str) -> None:
        super().__init__()
        if backbone.last_map is None:
            raise DgscaleError(
                f"{backbone.name} ends in no feature map for a decoder to read. "
                "Choose another backbone, or pass --method.edge-weight 0."
            )
        self.layout, model = backbone.last_map, backbone.model
        shape = self.layout.channels, self.layout.height, backbone.size
        self.decoder: nn.Module
        if kind == "light":
            self.decoder = LightDecoder(*shape)
        elif isinstance(model, ResNet):
            stages = [list(model.get_submodule(f"layer{number}").children()) for number in range(1, 5)]
            self.decoder = MirrorDecoder(*shape, [len(stage) for stage in stages], isinstance(stages[0][0], Bottleneck))
        else:
            self.decoder = MirrorDecoder(*shape, bottleneck=self.layout.channels > 512)
        convert_batchnorm(self.decoder, backbone.across_ranks)  # Never frozen: it has no pretrained statistics.

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        return edge_loss(self.decoder(self.layout.to_map(features)), edges)


class SAFS(MixStyleMethod):
    Options = SAFSOptions

    def __init__(self, backbone: Backbone, options: SAFSOptions, dropout: float = 0.0) -> None:
        super().__init__(backbone, options, dropout)
        self.needs_edges = options.edge_weight > 0
        self.edge_head = EdgeHead(backbone, options.decoder) if self.needs_edges else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Equation 6."""
        output = self.classify(batch)
        terms = {"cross_entropy": cross_entropy(output.logits, batch.labels)}
        if self.edge_head is not None:
            terms["edges"] = self.options.edge_weight * self.edge_head(output.features, batch.edges)
        return terms
