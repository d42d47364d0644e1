# Llama 70B and Mixtral at true size, under lossy RoCE, RoCE with PFC, and UET.
#   testbed sweep examples/transports.yaml
format: 1
settings:
  topo: leafspine
  clock: virtual
  scale: 1
grid:
  model: [llama70b, mixtral]
variants: # the first is the baseline
  lossy: { transport: roce }
  pfc: { pfc: true }
  uet: { transport: uet }
