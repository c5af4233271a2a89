// Random tensors from a counter-based generator: a seed gives the same numbers on any thread count.
#pragma once

#include <array>
#include <cstdint>
#include <spool/named_tensors.hpp>
#include <spool/tensor.hpp>

namespace spool {

/// Philox4x32-10. Its whole state is a seed, a stream and a position, and a copy replays the same numbers.
class Generator {
public:
    /// 128 random bits.
    using Block = std::array<std::uint32_t, 4>;

    explicit Generator(std::uint64_t seed = 0, std::uint64_t stream = 0) : seed_(seed), stream_(stream) {}

    /// The 128 random bits that lie `ahead` blocks after the current position.
    [[nodiscard]] Block peek(std::uint64_t ahead) const;
    /// Moves the position on.
    void skip(std::uint64_t blocks) { position_ += blocks; }

    /// The seed, the stream and the position.
    [[nodiscard]] NamedTensors state() const;
    /// Goes on from a saved `state()`.
    void load_state(const NamedTensors& state);

    friend bool operator==(const Generator&, const Generator&) = default;

private:
    std::uint64_t seed_;
    std::uint64_t stream_;
    std::uint64_t position_ = 0;
};

/// The calling thread's generator. Until it is seeded, each thread has a stream of its own.
Generator& default_generator();

/// Makes the calling thread's generator `Generator(seed)`.
void manual_seed(std::uint64_t seed);

/// Uniform on [0, 1).
Tensor rand(const Shape& shape, DType dtype = DType::f32, Generator& generator = default_generator());
Tensor rand(const Shape& shape, Generator& generator);
/// `rand`, with the shape and the type of `x`.
Tensor rand_like(const Tensor& x, Generator& generator = default_generator());

/// Standard normal.
Tensor randn(const Shape& shape, DType dtype = DType::f32, Generator& generator = default_generator());
Tensor randn(const Shape& shape, Generator& generator);
/// `randn`, with the shape and the type of `x`.
Tensor randn_like(const Tensor& x, Generator& generator = default_generator());

/// Integers from `low` up to but not including `high`.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, Generator& generator = default_generator());

/// The integers below `count`, shuffled.
Tensor randperm(std::int64_t count, Generator& generator = default_generator());

}  // namespace spool
