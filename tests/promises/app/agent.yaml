entrypoint: main:app
memory: true
