"""Three callers share one leaf 50:30:20, for ever."""


def leaf(rounds: int) -> None:
    for _ in range(rounds):
        pass


def half() -> None:
    leaf(5000)


def three_tenths() -> None:
    leaf(3000)


def fifth() -> None:
    leaf(2000)


def main() -> None:
    print("ready", flush=True)
    while True:
        half()
        three_tenths()
        fifth()


main()
