# DeepSeek-V2, a mixture of experts with 21B active
format: 1
layers: 60
hidden_size: 5120
heads: 128
head_size: 192
mlp_size: 12288
vocabulary: 102400
context: 163840
latent: {query_rank: 1536, kv_rank: 512, rope_size: 64, value_size: 128}
experts: {count: 160, active: 6, shared: 2, mlp_size: 1536, dense_layers: [0], groups: 8, active_groups: 3}
