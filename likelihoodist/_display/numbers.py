"""Numbers as people read them."""

import math

# Past these a float is about to underflow, or its exponential to overflow.
_SMALLEST_PVALUE, _LARGEST_LOG = 1e-300, 700


def weight_text(log_weight: float) -> str:
    """Write a weight from its log: 12.3, 1/12.3, 4.5e+07, or e^5000."""
    if math.isnan(log_weight):
        return "nan"
    if math.isinf(log_weight):
        return "inf" if log_weight > 0 else "0"
    size = abs(log_weight)
    if size > math.log(1e99):
        text = f"e^{size:.0f}" if size < 1e6 else f"e^{size:.2e}"
    else:
        ratio = math.exp(size)
        # The limits are where rounding would add a digit.
        text = format(ratio, ".1e" if ratio >= 99_999.5 else ".0f" if ratio >= 99.95 else "#.3g")
    return text if log_weight >= 0 or text == "1.00" else f"1/{text}"


def pvalue_text(p: float) -> str:
    """Write a p-value."""
    if p < _SMALLEST_PVALUE:
        return f"<{_SMALLEST_PVALUE}"
    return format(p, ".1e" if p < 0.001 else ".3f" if p >= 0.01 else ".4f")


def number_text(value: float, precision: float = math.nan) -> str:
    """Write an estimate, with enough digits to tell apart values `precision` away."""
    if not math.isfinite(value):
        return str(value)
    size = abs(value)
    if (size == 0 or 1e-3 <= size < 1e4) and not 0 < precision < 2e-3:
        return f"{value + 0.0:.4f}"
    digits = max(4, _digits_needed(size, precision))
    if 1e4 <= size < 1e7:
        return f"{value:.{max(digits - 1 - int(math.log10(size)), 0)}f}"
    return f"{value:#.{digits}g}".rstrip(".")


def decimal_weight(log_weight: float) -> str:
    """Write a weight as a decimal number, even one that no float holds."""
    if not abs(log_weight) > _LARGEST_LOG or math.isinf(log_weight):
        return repr(math.exp(log_weight))
    exponent, rest = divmod(log_weight / math.log(10), 1)
    return f"{10**rest:.6f}e{exponent:+.0f}"


def brief_text(value: float, precision: float = math.nan, *, keep_zeros: bool = False) -> str:
    """Write a number for a plot or a sentence: three digits, or more if `precision` needs them."""
    if math.isinf(value):
        return "\N{INFINITY}" if value > 0 else "-\N{INFINITY}"
    size = abs(value)
    whole = len(f"{size:.0f}") if size < 1e6 else 0
    digits = max(3, whole, _digits_needed(size, precision))
    return f"{value:z{'#' * keep_zeros}.{digits}g}".rstrip(".")


def _digits_needed(size: float, precision: float) -> int:
    return min(math.ceil(math.log10(size / precision)) + 2, 12) if 0 < precision < size else 0
