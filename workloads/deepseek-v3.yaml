# DeepSeek-V3, a mixture of experts with 37B active
format: 1
layers: 61
hidden_size: 7168
heads: 128
mlp_size: 18432
vocabulary: 129280
context: 4096
head_size: 192
mtp_layers: 1
latent:
  query_rank: 1536
  kv_rank: 512
  rope_size: 64
  value_size: 128
experts:
  count: 256
  active: 8
  shared: 1
  mlp_size: 2048
  dense_layers: [0, 1, 2]
  groups: 8
  active_groups: 4
