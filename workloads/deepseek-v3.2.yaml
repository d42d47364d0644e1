# DeepSeek-V3.2, with sparse attention
format: 1
layers: 61
hidden_size: 7168
heads: 128
head_size: 192
mlp_size: 18432
vocabulary: 129280
context: 163840
mtp_layers: 1
latent: {query_rank: 1536, kv_rank: 512, rope_size: 64, value_size: 128}
indexer: {heads: 64, head_size: 128, top: 2048}
experts: {count: 256, active: 8, shared: 1, mlp_size: 2048, dense_layers: [0, 1, 2], groups: 8, active_groups: 4}
