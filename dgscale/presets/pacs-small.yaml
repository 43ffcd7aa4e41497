# A PACS trial that a laptop's CPU can afford, for any method.
backbone: resnet18.a1_in1k
image_size: 64
augment: crop-flip
batch_size: 48
steps: 300
optimizer: adamw
lr: 2e-3
weight_decay: 0.05
warmup_steps: 20
schedule: cosine
select: last
eval_every: 300
