name: press
entrypoint: main:main
