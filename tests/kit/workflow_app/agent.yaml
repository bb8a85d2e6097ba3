entrypoint: main:main
