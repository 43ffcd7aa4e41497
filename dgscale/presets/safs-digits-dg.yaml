# SAFS on Digits-DG. No config was released, so these are its PACS settings without the flip.
method: safs
method_options: {probability: 0.8, edge_weight: 0.05, decoder: paper}
backbone: resnet18.tv_in1k
dropout: 0.2
augment: crop-flip
sampler: pooled
batch_size: 64
epochs: 500
optimizer: sgd
lr: 0.01
weight_decay: 5e-4
schedule: constant
warmup_steps: 0
flip: false
