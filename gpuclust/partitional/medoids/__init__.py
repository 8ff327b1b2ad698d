"""k-medoids. `state` holds the medoids and prices a swap exactly; `fasterpam`, `pam` and `sampled` choose the swaps."""
