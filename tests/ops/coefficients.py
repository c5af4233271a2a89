"""Makes the coefficients of the vector math's polynomials, and fails unless the kernels hold just these. Needs mpmath.

Each polynomial interpolates a smooth function at the Chebyshev nodes of an interval. To add or change one, edit its row
here, and copy what is printed into its call of `polynomial`.
"""

import re
import struct
import sys
from pathlib import Path

from mpmath import mp, mpf

mp.dps = 60
KERNELS = Path(__file__).resolve().parents[2] / "ops/src"
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def series_rest(function, first):
    """`(function(s) / s - first) / s²` of an odd function, in terms of s²."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - first) / z


def far_out(function):
    """In terms of 1 / x²."""
    return lambda z: function(1 / mp.sqrt(z))


def exp_curve(r):
    return mp.hyp1f1(1, 3, r) / 2  # (exp(r) - 1 - r) / r²


def cosine_rest(z):
    return (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2


def normal_tail(k):
    def in_u(centred):
        u = centred + 0.5
        x = k / u - k
        return mp.ncdf(-x) * mp.exp(x * x / 2) / u

    return in_u


def erf_rest(z):
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1


def erfinv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def digamma_near(centred):
    t = centred + 1.25
    return mp.digamma(t) * t * (t + 1) / (t - DIGAMMA_ROOT)


def digamma_far(x):
    return ((mp.log(x) - mp.digamma(x)) * x - 0.5) * x


def lgamma_near(t):
    return mp.loggamma(2 + t) / t if abs(t) > 1e-30 else mp.digamma(2)


def lgamma_far(x):
    return (mp.loggamma(x) - (x - 0.5) * (mp.log(x) - 1) - (mp.log(2 * mp.pi) - 1) / 2) * x


def trigamma_far(x):
    return ((mp.psi(1, x) * x - 1) * x - 0.5) * x


log_rest = series_rest(lambda s: 2 * mp.atanh(s), 2)

# These reach a little past their ranges, since the reduction of an argument rounds.
HALF_OCTAVE = mp.ln2 / 2 * mpf("1.001")
BINADE = (3 - 2 * mp.sqrt(2)) ** 2 * mpf("1.001")
OCTANT = (mp.pi / 4 * mpf("1.01")) ** 2

# Where it is used, the function, its interval, and how many coefficients f32 and f64 take.
POLYNOMIALS = [
    ("Octaves", exp_curve, -HALF_OCTAVE, HALF_OCTAVE, 5, 10),
    ("Binade", log_rest, 0, BINADE, 3, 7),
    ("LongLog", log_rest, 0, BINADE, 4, 8),
    ("soft_excess", log_rest, 0, mpf(1) / 9, 4, 10),
    ("scaled_normal_tail", normal_tail(3), 3 / mpf("16.3") - 0.5, 0.5, 9, None),
    ("scaled_normal_tail", normal_tail(5), 5 / mpf(43) - 0.5, 0.5, None, 21),
    ("sine", series_rest(mp.sin, 1), 0, OCTANT, 3, 6),
    ("cosine", cosine_rest, 0, OCTANT, 3, 6),
    ("lesser_arc", series_rest(mp.asin, 1), 0, 0.25, 5, 13),
    ("arctangent", series_rest(mp.atan, 1), 0, 1, 9, 20),
    ("Erf", erf_rest, 0, 1, 7, 12),
    ("Erfinv, near", lambda v: erfinv_ratio(v + 2), -2, 2, 9, 19),
    ("Erfinv, far", lambda v: erfinv_ratio((v + 1.75) ** 4), mp.sqrt(2) - 1.75, 0.25, 10, None),
    ("Erfinv, far", lambda v: erfinv_ratio((v + 2) ** 4), mp.sqrt(2) - 2, mpf("0.452"), None, 31),
    ("digamma, near", digamma_near, -1.25, 1.25, 11, 23),
    ("digamma, far", far_out(digamma_far), 0, 0.16, 4, 13),
    ("Lgamma, near", lgamma_near, -0.5, 0.5, 9, 18),
    ("Lgamma, far", far_out(lgamma_far), 0, 0.16, 4, 12),
    ("polygamma", far_out(trigamma_far), 0, 1 / 16, 3, 10),
]


def rounded(numbers, dtype):
    code = {"f32": "f", "f64": "d"}[dtype]
    return tuple(struct.unpack(code, struct.pack(code, float(number)))[0] for number in numbers)


def tables_in_kernels():
    tables = set()
    for path in KERNELS.rglob("*-inl.hpp"):
        for lists in re.findall(r"polynomial\([^{;]*\{([-\d.e,\s]+)\},\s*\{([-\d.e,\s]+)\}", path.read_text()):
            tables |= {rounded(text.split(","), dtype) for text, dtype in zip(lists, ["f32", "f64"], strict=True)}
    return tables


def main():
    made = set()
    for name, function, low, high, *counts in POLYNOMIALS:
        for dtype, count in zip(["f32", "f64"], counts, strict=True):
            if count:
                table = rounded(mp.chebyfit(function, [low, high], count), dtype)
                made.add(table)
                print(f"{name}, {dtype}: {{{', '.join(f'{c:.9g}' if dtype == 'f32' else repr(c) for c in table)}}}")
    held = tables_in_kernels()
    for table in made ^ held:
        print("Only in the kernels:" if table in held else "Not in the kernels:", table, file=sys.stderr)
    return 0 if made == held else 1


if __name__ == "__main__":
    sys.exit(main())
