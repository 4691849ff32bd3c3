from verdictbus_cli._app import main

main()
