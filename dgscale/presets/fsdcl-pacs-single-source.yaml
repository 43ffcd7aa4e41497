# FSDCL's table 3: PACS from one domain. Name it with --sources.
method: fsdcl
method_options: {mean_scale: 5, std_scale: 5}
backbone: resnet18.tv_in1k
augment: dassl
batch_size: 126
epochs: 40
optimizer: sgd
lr: 0.004
weight_decay: 5e-4
schedule: step
warmup_steps: 0
