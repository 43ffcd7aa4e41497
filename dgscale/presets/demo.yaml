# For the synthetic demo set. It applies whenever --data is left out.
target: sketch
image_size: 48
batch_size: 32
steps: 80
lr: 2e-3
eval_every: 20
log_every: 10
