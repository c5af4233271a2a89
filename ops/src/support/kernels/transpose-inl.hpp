// Copying a matrix into rows of whole vectors, with a fast path for one that is transposed. On the way, `bf16` becomes
// `float`, which takes only a shift.
#include <spool/detail/simd-inl.hpp>

#include <spool/detail/gemm.hpp>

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
/// Elements in 128 bits, the unit within which shuffles are cheap.
template <class T>
inline constexpr std::int64_t block_lanes = 16 / sizeof(T);

/// A vector whose 128-bit blocks lie `stride` apart in memory.
template <class D, class From>
HWY_INLINE hn::Vec<D> load_blocks(D d, const From* from, std::int64_t stride) {
    constexpr auto blocks = static_cast<std::int64_t>(hn::MaxLanes(D())) / block_lanes<hn::TFromD<D>>;
    if constexpr (blocks > 1) {
        const hn::Half<D> half;
        return hn::Combine(d, load_blocks(half, from + blocks / 2 * stride, stride), load_blocks(half, from, stride));
    } else if constexpr (std::is_same_v<From, BFloat16>) {
        return hn::BitCast(d, hn::LoadU(hn::Repartition<std::uint16_t, D>(), &from->bits));
    } else {
        return hn::LoadU(d, from);
    }
}

/// Turns `lanes` rows of `block_lanes` elements into `block_lanes` rows of one vector. Pairs of `bf16` move as one
/// `float`, which halves the shuffles.
template <class From, class T>
HWY_INLINE void transpose_strip(const From* from, std::int64_t from_stride, T* to, std::int64_t to_stride) {
    const Tag<T> d;
    const auto row = [&](std::int64_t i)
                         HWY_ATTR { return load_blocks(d, from + i * from_stride, block_lanes<T> * from_stride); };
    const auto store = [&](Vec<T> turned, std::int64_t i) HWY_ATTR {
        if constexpr (std::is_same_v<From, T>) {
            hn::StoreU(turned, d, to + i * to_stride);
        } else {
            const Tag<std::uint32_t> words;
            const auto pairs = hn::BitCast(words, turned);
            hn::StoreU(hn::BitCast(d, hn::ShiftLeft<16>(pairs)), d, to + 2 * i * to_stride);
            hn::StoreU(hn::BitCast(d, hn::And(pairs, hn::Set(words, 0xFFFF0000))), d, to + (2 * i + 1) * to_stride);
        }
    };
    const auto store_pair = [&](Vec<T> a, Vec<T> b, std::int64_t i) HWY_ATTR {
        store(hn::InterleaveLower(d, a, b), i);
        store(hn::InterleaveUpper(d, a, b), i + 1);
    };
    if constexpr (block_lanes<T> == 2) {
        store_pair(row(0), row(1), 0);
    } else {
        const Vec<T> rows[] = {row(0), row(1), row(2), row(3)};
        store_pair(hn::InterleaveLower(d, rows[0], rows[2]), hn::InterleaveLower(d, rows[1], rows[3]), 0);
        store_pair(hn::InterleaveUpper(d, rows[0], rows[2]), hn::InterleaveUpper(d, rows[1], rows[3]), 2);
    }
}
#endif

/// Copies [rows, columns] of `from` to rows that lie `to_stride` apart. It writes nothing beyond `columns`.
template <class T, class From = T>
HWY_NOINLINE void copy_matrix(MatrixView<From> from, std::int64_t rows, std::int64_t columns, T* to,
                              std::int64_t to_stride) {
    if (from.column_stride == 1) {
        for (std::int64_t r = 0; r < rows; ++r) {
            const From* const in = from.data + r * from.row_stride;
            const auto copy = [in, out = to + r * to_stride](auto part)
                                  HWY_ATTR { part.store(load_wide(part, in), out); };
            for (std::int64_t at = 0; at + lanes<T> < columns; at += lanes<T>) copy(WholeVector<T>{at});
            columns < lanes<T> ? copy(PartVector<T>{0, columns}) : copy(WholeVector<T>{columns - lanes<T>});
        }
        return;
    }
#if HWY_TARGET != HWY_SCALAR
    if (from.row_stride == 1 && rows >= block_lanes<From> && columns >= lanes<T>) {
        // Rows that lie a multiple of a page apart share a few lines of the cache. So the side with the longer stride
        // is visited a few rows at a time.
        const std::int64_t width = to_stride > from.column_stride ? 64 : lanes<T>;
        for (std::int64_t first = 0; first < columns; first += width) {
            for (std::int64_t next_row = 0; next_row < rows; next_row += block_lanes<From>) {
                // The last strip in each direction overlaps the one before, so there is no ragged edge.
                const std::int64_t r = std::min(next_row, rows - block_lanes<From>);
                for (std::int64_t next = first; next < std::min(first + width, columns); next += lanes<T>) {
                    const std::int64_t c = std::min(next, columns - lanes<T>);
                    transpose_strip(from.data + r + c * from.column_stride, from.column_stride, to + r * to_stride + c,
                                    to_stride);
                }
            }
        }
        return;
    }
#endif
    for (std::int64_t c = 0; c < columns; ++c) {
        for (std::int64_t r = 0; r < rows; ++r) to[r * to_stride + c] = static_cast<T>(*from.from(r, c).data);
    }
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
