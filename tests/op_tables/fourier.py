"""Cases for Fourier transforms and windows."""

from op_table import Case

REALS = ("float32", "float64", "int64")
ALL = (*REALS, "complex64", "complex128")
COMPLEX = ALL[-2:]
WINDOWS = ["hann", "hamming", "blackman", "bartlett", "kaiser"]


def one_dimension(name, dtypes):
    def call(T, x):
        transform = getattr(T.fft, name)
        return transform(x), transform(x, 7, 0, "ortho"), transform(x, 2, norm="forward"), transform(x, n=1)

    return Case(name, call, [[(6,)], [(3, 2, 5)]], dtypes, errors=[[()], [(2, 0)]])


def many_dimensions(name, dtypes):
    def call(T, x):
        two, many = getattr(T.fft, name + "2"), getattr(T.fft, name + "n")
        return two(x), two(x, (5, 3), norm="ortho"), many(x), many(x, (-1, 4), (2, 0), "forward"), many(x, s=(3,))

    return Case(f"{name}2 and {name}n", call, [[(3, 4, 5)]], dtypes, errors=[[(3,)]])


def spectrograms(T, x, window):
    given = {"window": window, "win_length": len(window), "return_complex": True}
    return (
        T.stft(x, 8, return_complex=True),
        x.stft(9, 3, normalized=True, pad_mode="constant", **given),
        T.stft(x, 8, 5, center=False, onesided=False, **given),
        T.stft(x, 10, 2, center=False, align_to_window=True, **given),
        T.stft(x, 6, window=window, return_complex=False),
    )


def signals(T, x, window):
    window = window.real + 3
    return (
        T.istft(x, 10, 4, 6, window),
        x.istft(11, 2, 6, window, normalized=True, length=7),
        T.istft(x, 6, 5, window=window, center=False, length=40),
        T.istft(x, 6, window=window, return_complex=True),
    )


def windows(T, x):
    made = [getattr(T, f"{name}_window") for name in WINDOWS]
    plain = [make(len(x), periodic, dtype=x.dtype) for make in made for periodic in (True, False)]
    return plain, T.hamming_window(len(x), True, 0.6, 0.3), T.kaiser_window(len(x), True, 3.0)


CASES = [
    *(family(name, ALL) for name in ["fft", "ifft", "irfft", "hfft"] for family in (one_dimension, many_dimensions)),
    *(family(name, REALS) for name in ["rfft", "ihfft"] for family in (one_dimension, many_dimensions)),
    Case("fftn of no dimensions", lambda T, x: T.fft.fftn(x, dim=()), [[(3,)], [()]], ALL),
    Case("rfft of complex numbers", lambda T, x: T.fft.rfft(x * 1j), [], errors=[[(4,)]]),
    Case("fft norm", lambda T, x: T.fft.fft(x, norm="none"), [], errors=[[(4,)]]),
    Case("fftn sizes", lambda T, x: T.fft.fftn(x, (2, 0)), [], errors=[[(4,)], [(4, 4)]]),
    Case("fftn dims", lambda T, x: T.fft.fftn(x, dim=(0, -1)), [], errors=[[(4,)]]),
    Case(
        "fftshift",
        lambda T, x: (T.fft.fftshift(x), T.fft.ifftshift(x), T.fft.fftshift(x, -1), T.fft.ifftshift(x, (0,))),
        [[(5,)], [(3, 4)]],
        ALL,
    ),
    Case(
        "fftfreq",
        lambda T, x: [make(len(x), 0.3, dtype=x.dtype) for make in (T.fft.fftfreq, T.fft.rfftfreq)],
        [[(1,)], [(4,)], [(5,)]],
        REALS[:2],
    ),
    Case("windows", windows, [[(0,)], [(1,)], [(2,)], [(7,)]], REALS[:2]),
    Case(
        "stft",
        spectrograms,
        [[(20,), (6,)], [(2, 17), (6,)]],
        (*REALS[:2], "complex128"),
        errors=[[(2, 2, 20), (6,)], [(20,), (12,)], [(20,), (5,)]],
    ),
    Case("istft", signals, [[(6, 5), (6,)], [(2, 6, 4), (6,)]], COMPLEX, errors=[[(6, 5), (6,)]]),
    Case(
        "istft with gaps", lambda T, x: T.istft(x * 1j, 8, 8, window=T.hann_window(8)), [], errors=[[(5, 3)], [(4, 3)]]
    ),
]
