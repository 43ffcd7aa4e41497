"""One rank's part of a global batch."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from dgscale.nn.ranks import Rows


@dataclass(frozen=True)
class Batch:
    """
    images: uint8 RGB `[rows, H, W, 3]`.
    all_labels, all_domains: `[total]`. Every rank knows them from the sampler, with no exchange.
    edges: uint8 `[rows, H, W]` of 0 and 1, when the method asks for them.
    noise: the method's random draws for this step, each `[total, ...]`.
    """

    images: Tensor
    all_labels: Tensor
    all_domains: Tensor
    rows: Rows
    edges: Tensor | None = None
    noise: dict[str, Tensor] = field(default_factory=dict)

    @property
    def labels(self) -> Tensor:
        return self.all_labels[self.rows.positions]

    @property
    def domains(self) -> Tensor:
        return self.all_domains[self.rows.positions]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with `function` applied to each of its tensors."""
        return Batch(
            function(self.images),
            function(self.all_labels),
            function(self.all_domains),
            Rows(function(self.rows.positions), self.rows.total, self.rows.ranks),
            None if self.edges is None else function(self.edges),
            {name: function(values) for name, values in self.noise.items()},
        )

    def pin_memory(self) -> "Batch":
        return self.map(Tensor.pin_memory)
