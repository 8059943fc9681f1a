"""From YAML files and overrides to typed settings. Nothing here imports torch, so a mistake is reported at once."""
