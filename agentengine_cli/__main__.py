from agentengine_cli.main import main

main()
