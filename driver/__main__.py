from driver.cli.app import main

main()
