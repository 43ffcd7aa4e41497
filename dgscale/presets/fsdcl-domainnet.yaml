# The paper has no DomainNet result. These settings are ours, after SWAD's, and have not been tuned on it.
method: fsdcl
method_options: {mean_scale: 10, std_scale: 10}
backbone: resnet50.tv_in1k
augment: domainbed
sampler: class-aware
per_class: 5
batch_size: 160
steps: 15000
optimizer: adam
lr: 5e-5
schedule: cosine
val_limit: 5000
