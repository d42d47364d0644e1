# The lab's job, placed as in start/hosts.txt, under two seeds.
format: 1
settings:
  topo: fabric.yaml
  placement: start/hosts.txt
  model: llama70b
  tp: 8
  pp: 2
  dp: 4
  channels: 2
  clock: virtual
  scale: 10000
seeds: 2
