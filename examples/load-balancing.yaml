# ECMP, flowlets and packet spraying under Mixtral on an oversubscribed fabric, over five seeds.
#   testbed sweep examples/load-balancing.yaml
format: 1
settings:
  topo: oversubscribed
  model: two-mixtral-layers.yaml
  tp: 2
  ep: 8
  dp: 32
  clock: virtual
  recovery: selective # go-back-N takes a reordered packet for a lost one
variants: # the first is the baseline
  ecmp: { p4: fabric }
  flowlet: { p4: flowlet }
  spray: { p4: spray }
seeds: 5
