# Your congestion control or P4 program beside the bundled ones, on one page.
#   testbed sweep scorecard --cc my_cc.py
format: 1
settings:
  topo: leafspine
  clock: virtual
  scale: 1
scenarios:
  incast: { model: incast, size: 16MiB }
  convergence: { model: convergence.csv }
  30% load: { model: flows, sizes: websearch, load: 30%, duration: 50ms }
  70% load: { model: flows, sizes: websearch, load: 70%, duration: 20ms }
  training: { model: gpt2, placement: scattered }
variants:
  dcqcn: { cc: dcqcn }
  hpcc: { cc: hpcc }
  nscc: { transport: uet }
seeds: 3
