"""Renders an app's Kubernetes manifests. The modules `probe` and `secrets` run inside its containers."""
