"""Run under a launcher by `support.train_many`: trains several configurations in one process group."""

import json
import os
import sys
from functools import partialmethod

import torch

from dgscale.cli.train import read_config
from dgscale.engine import group as groups
from dgscale.nn import Rows
from dgscale.train.run import train

if __name__ == "__main__":
    if "share-gpu" in sys.argv and "WORLD_SIZE" in os.environ:
        # NCCL refuses two ranks on one GPU; gloo carries CUDA tensors and does not mind.
        groups.choose_device = lambda *_: torch.device("cuda", 0)
        init = torch.distributed.init_process_group
        torch.distributed.init_process_group = lambda _, device_id, **arguments: init("gloo", **arguments)
    torch.nn.Module.compile = partialmethod(torch.nn.Module.compile, backend="aot_eager")  # Inductor takes minutes.
    exchange = Rows.sum_over_ranks
    with groups.join_group() as group:
        for flags in json.loads(sys.argv[1]):
            Rows.sum_over_ranks = (lambda _, values: values) if "no-exchange" in flags else exchange
            train(read_config([word for word in flags if word != "no-exchange"]), group)
