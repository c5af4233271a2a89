#include <atomic>
#include <numbers>
#include <spool/detail/first_draw.hpp>
#include <spool/random.hpp>
#include <utility>

#include "common.hpp"

namespace spool {

using detail::fail;

namespace {

using Block = Generator::Block;

constexpr std::uint32_t low_half(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
constexpr std::uint32_t high_half(std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); }
constexpr std::uint64_t wide(const Block& bits, std::size_t half) {
    return std::uint64_t{bits[2 * half]} << 32 | bits[2 * half + 1];
}

double unit_double(std::uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }
float unit_float(std::uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

/// Uniform below `bound`. Reducing all 128 bits leaves a bias under 2^-64, so no draw has to be rejected.
std::uint64_t below(const Block& bits, std::uint64_t bound) {
    __extension__ using Wide = unsigned __int128;
    return static_cast<std::uint64_t>((Wide{wide(bits, 0)} * bound + (Wide{wide(bits, 1)} * bound >> 64)) >> 64);
}

/// Fills a tensor from `draw(block)`, which gives an array of elements. Each depends on its position alone.
template <class Draw>
Tensor sample(const Shape& shape, Generator& generator, const Draw& draw) {
    using Values = decltype(draw(Block{}));
    using T = typename Values::value_type;
    constexpr auto per_block = static_cast<std::int64_t>(std::tuple_size_v<Values>);
    Tensor result = detail::allocate(shape, dtype_of<T>);
    const std::int64_t count = result.numel();
    const std::int64_t blocks = detail::ceil_div(count, per_block);
    T* const out = detail::raw_mut<T>(result);
    detail::parallel_each(blocks, detail::grain_for(32), [&](std::int64_t b) {
        const Values values = draw(generator.peek(static_cast<std::uint64_t>(b)));
        for (std::int64_t i = 0; i < per_block && b * per_block + i < count; ++i) {
            out[b * per_block + i] = values[static_cast<std::size_t>(i)];
        }
    });
    generator.skip(static_cast<std::uint64_t>(blocks));
    return result;
}

/// The samples of a batch draw as one tensor.
template <auto function>
consteval detail::Definition drawing_op(OpName name) {
    return detail::general_op<function>(
        name, [](detail::BatchedCall& b) { return b.attribute<Shape>("shape").insert(0, b.size), b.run(); },
        {.draws = true});
}

template <Tensor (*function)(const Shape&, DType, Generator&)>
Tensor draw_again(const Shape& shape, DType dtype) {
    return function(shape, dtype, default_generator());
}

/// Each row holds the integers below its length, shuffled.
Tensor permutations(const Shape& shape, Generator& generator) {
    static constexpr auto definition =
        drawing_op<[](detail::Call c) { return permutations(c["shape"].as<Shape>(), default_generator()); }>(
            "randperm");
    detail::Op scope(definition, attribute("shape", shape));
    Tensor result = detail::copy_of(broadcast_to(arange(shape.back()), shape));
    const auto count = static_cast<std::size_t>(shape.back());
    for (std::int64_t first = 0; first < result.numel(); first += shape.back()) {
        std::int64_t* const order = detail::raw_mut<std::int64_t>(result) + first;
        for (std::size_t i = 1; i < count; ++i) std::swap(order[i], order[below(generator.peek(i), i + 1)]);
        generator.skip(count);
    }
    return scope.result(std::move(result));
}

}  // namespace

// Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
Block Generator::peek(std::uint64_t ahead) const {
    const std::uint64_t position = position_ + ahead;
    Block bits{low_half(position), high_half(position), low_half(stream_), high_half(stream_)};
    std::uint32_t key0 = low_half(seed_);
    std::uint32_t key1 = high_half(seed_);
    for (int round = 0; round < 10; ++round) {
        const std::uint64_t first = std::uint64_t{0xD2511F53} * bits[0];
        const std::uint64_t second = std::uint64_t{0xCD9E8D57} * bits[2];
        bits = {high_half(second) ^ bits[1] ^ key0, low_half(second), high_half(first) ^ bits[3] ^ key1,
                low_half(first)};
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    return bits;
}

NamedTensors Generator::state() const {
    return {{"seed", scalar(seed_)}, {"stream", scalar(stream_)}, {"position", scalar(position_)}};
}

void Generator::load_state(const NamedTensors& state) {
    Generator loaded(state.at("seed").item<std::uint64_t>(), state.at("stream").item<std::uint64_t>());
    loaded.skip(state.at("position").item<std::uint64_t>());
    *this = loaded;
}

Generator& default_generator() {
    static constinit std::atomic<std::uint64_t> streams{0};
    thread_local Generator generator(0, streams.fetch_add(1, std::memory_order_relaxed));
    if (const auto* const prepare = std::exchange(detail::before_first_draw, nullptr)) (*prepare)();
    return generator;
}

void manual_seed(std::uint64_t seed) { default_generator() = Generator(seed); }

Tensor rand(const Shape& shape, DType dtype, Generator& generator) {
    if (!is_floating(dtype)) fail("rand: needs f32 or f64, not ", dtype);
    static constexpr auto definition = drawing_op<draw_again<rand>>("rand");
    detail::Op scope(definition, attribute("shape", shape), attribute("dtype", dtype));
    if (dtype == DType::f64) {
        return scope.result(sample(shape, generator, [](const Block& bits) {
            return std::array{unit_double(wide(bits, 0)), unit_double(wide(bits, 1))};
        }));
    }
    return scope.result(sample(shape, generator, [](const Block& bits) {
        return std::array{unit_float(bits[0]), unit_float(bits[1]), unit_float(bits[2]), unit_float(bits[3])};
    }));
}

Tensor randn(const Shape& shape, DType dtype, Generator& generator) {
    if (!is_floating(dtype)) fail("randn: needs f32 or f64, not ", dtype);
    static constexpr auto definition = drawing_op<draw_again<randn>>("randn");
    detail::Op scope(definition, attribute("shape", shape), attribute("dtype", dtype));
    return scope.result(detail::visit_float(dtype, [&]<class T>(T) {
        return sample(shape, generator, [](const Block& bits) {  // The Box-Muller transform.
            const double radius = std::sqrt(-2 * std::log(1 - unit_double(wide(bits, 0))));
            const double angle = 2 * std::numbers::pi * unit_double(wide(bits, 1));
            return std::array{static_cast<T>(radius * std::cos(angle)), static_cast<T>(radius * std::sin(angle))};
        });
    }));
}

Tensor rand(const Shape& shape, Generator& generator) { return rand(shape, DType::f32, generator); }
Tensor randn(const Shape& shape, Generator& generator) { return randn(shape, DType::f32, generator); }
Tensor rand_like(const Tensor& x, Generator& generator) { return rand(x.shape(), detail::wider(x.dtype()), generator); }
Tensor randn_like(const Tensor& x, Generator& generator) {
    return randn(x.shape(), detail::wider(x.dtype()), generator);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, Generator& generator) {
    if (low >= high) fail("randint: low must be below high: ", low, " and ", high);
    static constexpr auto definition =
        drawing_op<[](detail::Call c) { return randint(c["low"], c["high"], c["shape"].as<Shape>()); }>("randint");
    detail::Op scope(definition, attribute("low", low), attribute("high", high), attribute("shape", shape));
    const auto start = static_cast<std::uint64_t>(low);
    const std::uint64_t range = static_cast<std::uint64_t>(high) - start;
    return scope.result(sample(shape, generator, [=](const Block& bits) {
        return std::array{static_cast<std::int64_t>(start + below(bits, range))};
    }));
}

Tensor randperm(std::int64_t count, Generator& generator) {
    if (count < 0) fail("randperm: the count cannot be negative: ", count);
    return permutations({count}, generator);
}

}  // namespace spool
