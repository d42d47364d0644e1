# DCQCN against HPCC, on the fabric and at the loads of HPCC's evaluation (Li et al., SIGCOMM 2019).
#   testbed sweep examples/hpcc_paper.yaml
format: 1
settings:
  topo: hpcc_fabric.yaml
  clock: virtual
  scale: 1
  model: flows
  pfc: true
  mtu: 1024
  # The paper's thresholds are 400 and 1,600 kB at 100 Gbit/s, in proportion to a link's rate.
  ecn_min: 32us
  ecn_max: 128us
scenarios:
  web search 30%: { sizes: websearch, load: 30%, duration: 20ms }
  Hadoop 50%: { sizes: hadoop, load: 50%, duration: 12ms }
  Hadoop 30% with incasts: { sizes: hadoop, load: 30%, duration: 8ms, incast: 60 }
variants:
  dcqcn: { cc: dcqcn }
  dcqcn+window: { cc: dcqcn, cc_param: window=1 }
  hpcc: { cc: hpcc }
seeds: 1
