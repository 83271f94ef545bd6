"""Recipes name a system's parts; presets give its size. Both are TOML files of settings."""
