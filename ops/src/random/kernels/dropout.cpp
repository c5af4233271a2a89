#include "random/kernels/dropout.hpp"

#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>

#define HWY_TARGET_INCLUDE "random/kernels/dropout.cpp"
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

constexpr std::int64_t group_blocks = 8;
constexpr std::int64_t group_size = 4 * group_blocks;
constexpr std::int64_t batch_size = 4 * group_size;

using Words = Vec<std::uint64_t>;

/// The product of each lane's low half with `factor`.
HWY_INLINE Words widening_product(Words words, std::uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(Tag<std::uint64_t>(), (hn::GetLane(words) & 0xFFFFFFFF) * factor);
#else
    return hn::MulEven(hn::BitCast(Tag<std::uint32_t>(), words), hn::Set(Tag<std::uint32_t>(), factor));
#endif
}

/// `Generator::peek` for a block in each lane. A word lives in the low half of its lane, and the high half is ignored.
struct PhiloxLanes {
    // GCC builds a constructor of its own for the baseline, which on Arm cannot inline those of the vectors.
    HWY_INLINE PhiloxLanes() {}  // NOLINT(modernize-use-equals-default)

    HWY_INLINE void start(std::uint64_t position, std::uint64_t stream) {
        const Tag<std::uint64_t> d;
        word0 = hn::Iota(d, 0) + hn::Set(d, position);
        word1 = hn::ShiftRight<32>(word0);
        word2 = hn::Set(d, stream);
        word3 = hn::ShiftRight<32>(word2);
    }

    HWY_INLINE void round(Words key0, Words key1) {
        const Words first = widening_product(word0, 0xD2511F53);
        const Words second = widening_product(word2, 0xCD9E8D57);
        word0 = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(word1, key0));
        word1 = second;
        word2 = hn::Xor(hn::ShiftRight<32>(first), hn::Xor(word3, key1));
        word3 = first;
    }

    static HWY_INLINE void store_pairs(Words low, Words high, std::uint32_t* to) {
        const Tag<std::uint64_t> d;
        const Words pairs = hn::Or(hn::And(low, hn::Set(d, 0xFFFFFFFF)), hn::ShiftLeft<32>(high));
        std::memcpy(to, &pairs, sizeof pairs);
    }

    Words word0, word1, word2, word3;
};

/// The bits of the `batch_size` elements from number `first` on.
HWY_INLINE void draw_batch(const DropoutMask& mask, std::int64_t first, std::uint32_t* bits) {
    const Tag<std::uint64_t> d;
    constexpr std::int64_t width = lanes<std::uint64_t>;
    constexpr std::int64_t chains = HWY_TARGET <= HWY_AVX3 ? 4 : 2;  // Independent work hides the multiplier's latency.
    for (std::int64_t block = 0; block < batch_size / 4; block += chains * width) {
        PhiloxLanes philox[chains];
        for (std::int64_t c = 0; c < chains; ++c) {
            philox[c].start(static_cast<std::uint64_t>(first / 4 + block + c * width), mask.stream);
        }
        for (std::uint64_t round = 0; round < 10; ++round) {
            const Words key0 = hn::Set(d, mask.seed + round * 0x9E3779B9);
            const Words key1 = hn::Set(d, (mask.seed >> 32) + round * 0xBB67AE85);
            for (PhiloxLanes& chain : philox) chain.round(key0, key1);
        }
        for (std::int64_t c = 0; c < chains; ++c) {
            const std::int64_t at = block + c * width;
            std::uint32_t* const to = bits + at / group_blocks * group_size + at % group_blocks * 2;
            PhiloxLanes::store_pairs(philox[c].word0, philox[c].word1, to);
            PhiloxLanes::store_pairs(philox[c].word2, philox[c].word3, to + group_size / 2);
        }
    }
}

template <class T>
void drop_as(const DropoutMask mask, const T* in, T* out, std::int64_t begin, std::int64_t end) {
    const auto scale = static_cast<T>(mask.scale);
    HWY_ALIGN std::uint32_t bits[batch_size];
    HWY_ALIGN T factors[batch_size];
    for (std::int64_t first = begin / batch_size * batch_size; first < end; first += batch_size) {
        draw_batch(mask, first, bits);
        for (std::int64_t i = 0; i < batch_size; ++i) factors[i] = bits[i] < mask.threshold ? T{0} : scale;
        const std::int64_t from = std::max(first, begin);
        for_vectors<T>(std::min(first + batch_size, end) - from, [&](auto part) HWY_ATTR {
            part.store(part.load(in + from) * part.load(factors + (from - first)), out + from);
        });
    }
}

void drop(const DropoutMask& mask, const Tensor& x, const Tensor& out) {
    parallel_for(x.numel(), parallel_grain, [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
        if (x.dtype() == DType::f32) return drop_as(mask, raw<float>(x), raw_mut<float>(out), begin, end);
        drop_as(mask, raw<double>(x), raw_mut<double>(out), begin, end);
    });
}

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH(dropout_kernel, drop)
