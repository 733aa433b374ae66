from cystlens.cli import main

main(prog_name="cystlens")
