"""Integer arithmetic on sizes."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def ceil_power_of_two(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()
