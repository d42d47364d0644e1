# What checkpoints cost four models: synchronous against asynchronous, by request and block size.
#   testbed sweep examples/checkpoints.yaml
format: 1
settings:
  topo: leafspine
  clock: virtual
  scale: 200 # storage is a matter of load, which shrinking keeps
  dp: 64
  iterations: 4
  checkpoint_every: 2
variants: # each batch makes two iterations about as long as writing a checkpoint
  bert: { model: bert-large, global_batch: 1024 }
  roberta: { model: roberta-base, global_batch: 1024 }
  gpt2: { model: gpt2, global_batch: 512 }
  falcon: { model: falcon-7b, global_batch: 512 }
grid:
  checkpoint: [sync, async]
  request_size: [1MiB, 16.5KiB, 4KiB]
  block_size: [512B, 4KiB]
