"""Running any sampler's chains, and judging them."""
