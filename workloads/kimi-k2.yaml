# Kimi K2, a mixture of experts with 32B active
format: 1
layers: 61
hidden_size: 7168
heads: 64
head_size: 192
mlp_size: 18432
vocabulary: 163840
context: 131072
latent: {query_rank: 1536, kv_rank: 512, rope_size: 64, value_size: 128}
experts: {count: 384, active: 8, shared: 1, mlp_size: 2048, dense_layers: [0]}
