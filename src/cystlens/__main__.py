from cystlens.cli import main

if __name__ == "__main__":
    main()
