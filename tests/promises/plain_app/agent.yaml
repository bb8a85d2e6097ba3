entrypoint: main:desk
name: library
context: main:Member
durability:
  reasoning: keep
  summarize_after_tokens: 10000
webhooks:
  - url: ${HOOK_URL}
    secret_env: HOOK_SECRET
    events: [execution.suspended]
