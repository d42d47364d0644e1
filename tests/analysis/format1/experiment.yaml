format: 1
topo: dumbbell
clock: virtual
scale: 2000
iterations: 2
model: gpt2
dp: 16
checkpoint: sync
checkpoint_every: 2
fault:
- loss:h1-s1:2%
