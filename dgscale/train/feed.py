"""From the loader's batches on the host to batches on the device, with the step's noise."""

import dataclasses

import torch

from dgscale.data.loader import StepData
from dgscale.methods import Method
from dgscale.nn.batch import Batch
from dgscale.seeds import generator


class Feeder:
    """On a GPU the copies run on a side stream, beside the previous step's kernels, and the host waits for neither."""

    def __init__(self, method: Method, seed: int, device: torch.device) -> None:
        self.method, self.seed, self.device = method, seed, device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, data: StepData) -> list[Batch]:
        batches = []
        for part, batch in enumerate(data.batches):
            noise = self.method.draw(generator(self.seed, "noise", data.step, part), batch.all_domains.numpy())
            batch = dataclasses.replace(batch, noise={name: torch.from_numpy(values) for name, values in noise.items()})
            batches.append(batch if self.stream is None else self._copy(batch, self.stream))
        return batches

    def _copy(self, batch: Batch, side: torch.cuda.Stream) -> Batch:
        compute = torch.cuda.current_stream(self.device)

        def copy(values: torch.Tensor) -> torch.Tensor:
            values = values.pin_memory().to(self.device, non_blocking=True)
            values.record_stream(compute)
            return values

        with torch.cuda.stream(side):
            batch = batch.map(copy)
        compute.wait_stream(side)
        return batch
