// Reading `bf16` as vectors of `float`, which takes only a shift.
#if defined(SPOOL_WIDEN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_WIDEN_INL
#undef SPOOL_WIDEN_INL
#else
#define SPOOL_WIDEN_INL
#endif

#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// `part.load(array)`, for an array that may be of `bf16`.
template <class Part, class T>
HWY_INLINE Vec<T> load_wide(Part part, const T* array) {
    return part.load(array);
}

HWY_INLINE Vec<float> load_wide(WholeVector<float> part, const BFloat16* array) {
    const auto halves = hn::LoadU(hn::Rebind<std::uint16_t, Tag<float>>(), &array[part.at].bits);
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>(), halves)));
}

HWY_INLINE Vec<float> load_wide(PartVector<float> part, const BFloat16* array) {
    BFloat16 padded[lanes<float>] = {};
    std::memcpy(padded, array + part.at, static_cast<std::size_t>(part.count) * sizeof(BFloat16));
    return load_wide(WholeVector<float>{0}, padded);
}

#if HWY_TARGET != HWY_SCALAR

/// Turns `lanes` rows of 8 elements into 8 rows of one vector. Pairs move as one `float`, which halves the shuffles.
HWY_INLINE void transpose_strip(const BFloat16* from, std::int64_t from_stride, float* to, std::int64_t to_stride) {
    const Tag<float> d;
    const Tag<std::uint32_t> words;
    const auto row = [&](std::int64_t i) HWY_ATTR {
        return hn::BitCast(words, load_blocks(Tag<std::uint16_t>(), &from[i * from_stride].bits, 4 * from_stride));
    };
    const auto store_pairs = [&](Vec<std::uint32_t> pairs, float* out) HWY_ATTR {
        hn::StoreU(hn::BitCast(d, hn::ShiftLeft<16>(pairs)), d, out);
        hn::StoreU(hn::BitCast(d, hn::And(pairs, hn::Set(words, 0xFFFF0000))), d, out + to_stride);
    };
    const auto store_four = [&](Vec<std::uint32_t> a, Vec<std::uint32_t> b, float* out) HWY_ATTR {
        store_pairs(hn::InterleaveLower(words, a, b), out);
        store_pairs(hn::InterleaveUpper(words, a, b), out + 2 * to_stride);
    };
    const Vec<std::uint32_t> rows[] = {row(0), row(1), row(2), row(3)};
    store_four(hn::InterleaveLower(words, rows[0], rows[2]), hn::InterleaveLower(words, rows[1], rows[3]), to);
    store_four(hn::InterleaveUpper(words, rows[0], rows[2]), hn::InterleaveUpper(words, rows[1], rows[3]),
               to + 4 * to_stride);
}

#endif

/// As the `copy_matrix` that keeps the type. The last vector in each direction overlaps the one before.
HWY_INLINE void copy_matrix(MatrixView<BFloat16> from, std::int64_t rows, std::int64_t columns, float* to,
                            std::int64_t to_stride) {
    constexpr std::int64_t step = lanes<float>;
    if (from.column_stride == 1 && columns >= step) {
        for (std::int64_t r = 0; r < rows; ++r) {
            for (std::int64_t next = 0; next < columns; next += step) {
                const WholeVector<float> part{std::min(next, columns - step)};
                part.store(load_wide(part, from.from(r, 0).data), to + r * to_stride);
            }
        }
        return;
    }
#if HWY_TARGET != HWY_SCALAR
    constexpr std::int64_t height = block_lanes<BFloat16>;
    if (from.row_stride == 1 && rows >= height && columns >= step) {
        for (std::int64_t next = 0; next < columns; next += step) {
            const std::int64_t c = std::min(next, columns - step);
            for (std::int64_t next_row = 0; next_row < rows; next_row += height) {
                const std::int64_t r = std::min(next_row, rows - height);
                transpose_strip(from.from(r, c).data, from.column_stride, to + r * to_stride + c, to_stride);
            }
        }
        return;
    }
#endif
    for (std::int64_t c = 0; c < columns; ++c) {
        for (std::int64_t r = 0; r < rows; ++r) to[r * to_stride + c] = static_cast<float>(*from.from(r, c).data);
    }
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
