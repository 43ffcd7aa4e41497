# FSDCL's table 1 with ResNet-50. Its weights, 0.9 and 6, are in the released code's order, with 6 over 7 classes.
method: fsdcl
method_options: {mean_scale: 20, std_scale: 20, consistency_weight: 0.86, contrast_weight: 0.9}
backbone: resnet50.tv_in1k
augment: dassl
batch_size: 126
epochs: 40
optimizer: sgd
lr: 0.004
weight_decay: 5e-4
schedule: step
warmup_steps: 0
