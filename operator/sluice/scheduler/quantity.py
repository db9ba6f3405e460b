"""Amounts as people read them."""

_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL = ("", "k", "M", "G", "T", "P", "E")


def format_amount(resource: str, amount: int) -> str:
    """Returns the exact Kubernetes quantity, in the form that the API server would give back."""
    if resource == "cpu":
        if amount % 1000:
            return f"{amount}m"
        amount //= 1000
    elif counts_bytes(resource) and amount % 1024 == 0:
        # A round decimal size such as 128G is a multiple of 1024 too, so the shorter form wins.
        return min(_scaled(amount, 1024, _BINARY), _scaled(amount, 1000, _DECIMAL), key=len)
    return _scaled(amount, 1000, _DECIMAL)


def rounded_down(resource: str, amount: int) -> int:
    """Rounds bytes down to whole Gi or Mi, where that loses little."""
    units = (2**30, 2**20) if counts_bytes(resource) else ()
    return amount - amount % next((unit for unit in units if amount > 16 * unit), 1)


def format_rounded(resource: str, amount: int) -> str:
    return format_amount(resource, rounded_down(resource, amount))


def counts_bytes(resource: str) -> bool:
    return resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-")


def _scaled(amount: int, base: int, suffixes: tuple[str, ...]) -> str:
    power = 0
    while amount and amount % base == 0 and power < len(suffixes) - 1:
        amount //= base
        power += 1
    return f"{amount}{suffixes[power]}"
