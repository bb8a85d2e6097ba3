name: "{{name}}"
version: 0.1.0
entrypoint: bookshop.main:help_desk

# The class of the run context. Each session stores one instance of it.
context: bookshop.main:Visit

# Variables that are not secret, and that the agent's module reads.
runtime_env: [OPENAI_MODEL]

# On Kubernetes, the only hosts that the models and tools may reach.
network:
  egress:
    - {fqdn: api.openai.com, ports: [443]}

# orders.py stores the refunds in a file, which tool pods do not share. With a real database, remove this.
scaling:
  replicas: 1
