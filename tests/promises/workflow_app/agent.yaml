entrypoint: main:main
name: press
schedules:
  - name: stocktake
    cron: "* * * * * *"
    input: {topic: stocktake}
    user_id: ops
