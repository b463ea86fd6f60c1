from degnet_cli.app import main

main()
