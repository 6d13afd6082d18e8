"""Priors on partitions, one file each."""
