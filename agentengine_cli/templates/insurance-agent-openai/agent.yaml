name: "{{name}}"
version: 0.1.0
framework: openai-agents
entrypoint: insurance_agent.main:app

durability:
  # A turn that is waiting survives an edit to a prompt, or a new tool.
  on_changed_agent: continue

# Variables that are not secret, and that the entrypoint reads.
runtime_env: [OPENAI_MODEL]

# On Kubernetes, the only hosts that the models and tools may reach.
network:
  egress:
    - {fqdn: api.openai.com, ports: [443]}

# records.py stores the claims in a file, which tool pods do not share. With a real database, remove this.
scaling:
  replicas: 1
