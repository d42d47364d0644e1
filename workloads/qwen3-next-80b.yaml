# Qwen3-Next 80B, with linear attention and 3B active
format: 1
layers: 48
hidden_size: 2048
heads: 16
kv_heads: 2
head_size: 256
mlp_size: 5120
vocabulary: 151936
context: 262144
qk_norm: true
gated_attention: true
linear: {key_heads: 16, value_heads: 32, key_size: 128, value_size: 128, full_every: 4}
experts: {count: 512, active: 10, shared: 1, mlp_size: 512, shared_gate: true}
