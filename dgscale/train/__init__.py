"""Training: `dgscale.train.run.train` takes a `TrainConfig` to a finished run."""
