entrypoint: main:app
memory: true
runtime_env: [REGION]
sandboxes:
  tool:
    secrets: [OTHER_KEY, "BANK_*"]
# If this ran, its turns would take the steps of the tests' scripts.
schedules:
  - {name: often, cron: "* * * * * *", message: Tick.}
