"""Numbers as people read them."""

import math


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
        text = (
            f"{ratio:.1e}"
            if ratio >= 99_999.5
            else f"{ratio:.0f}"
            if ratio >= 99.95
            else f"{ratio:#.3g}"
        )
    return text if log_weight >= 0 or text == "1.00" else f"1/{text}"


def pvalue_text(p: float) -> str:
    """Write a p-value."""
    return (
        "<1e-300"
        if p < 1e-300
        else f"{p:.1e}"
        if p < 1e-3
        else f"{p:.3f}"
        if p >= 0.01
        else f"{p:.4f}"
    )
