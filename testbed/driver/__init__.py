"""What the two drivers, `virtual` and `live`, share: a run's set-up, its flow records and `--watch`."""
