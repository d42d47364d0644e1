# DeepSeek-V2-Lite, a mixture of experts with 2.4B active
format: 1
layers: 27
hidden_size: 2048
heads: 16
head_size: 192
mlp_size: 10944
vocabulary: 102400
context: 163840
latent: {kv_rank: 512, rope_size: 64, value_size: 128}
experts: {count: 64, active: 6, shared: 2, mlp_size: 1408, dense_layers: [0]}
