"""The tasks that every engine runs without a request: retention, schedules and webhook deliveries."""
