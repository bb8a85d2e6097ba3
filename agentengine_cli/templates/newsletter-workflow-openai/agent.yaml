name: "{{name}}"
version: 0.1.0
# The entrypoint is a function, which makes the app a workflow. Each turn is one call of it.
entrypoint: newsletter.main:write_issue

# Variables that are not secret, and that the workflow's module reads.
runtime_env: [OPENAI_MODEL]

# On Kubernetes, the only hosts that the models and steps may reach.
network:
  egress:
    - {fqdn: api.openai.com, ports: [443]}
