from trtlab._cli.main import main

main()
