# Qwen3.5 35B's language model, with linear attention and 3B active
format: 1
layers: 40
hidden_size: 2048
heads: 16
kv_heads: 2
head_size: 256
mlp_size: 512
vocabulary: 248320
context: 262144
qk_norm: true
gated_attention: true
mtp_layers: 1
linear: {key_heads: 16, value_heads: 32, key_size: 128, value_size: 128, full_every: 4}
experts: {count: 256, active: 8, shared: 1, shared_gate: true}
