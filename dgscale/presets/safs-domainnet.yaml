# SAFS on DomainNet, as its released code trains it.
method: safs
method_options: {probability: 0.8, edge_weight: 0.05, decoder: paper}
backbone: resnet50.tv2_in1k
dropout: 0.2
augment: domainbed
sampler: pooled
batch_size: 32
epochs: 25
optimizer: sgd
lr: 1e-4
weight_decay: 5e-4
schedule: constant
warmup_steps: 0
val_limit: 5000
