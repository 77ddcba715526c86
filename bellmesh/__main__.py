from bellmesh.cli import main

main()
