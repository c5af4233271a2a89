// Reads an einsum equation, and checks it against the operands' shapes.
#pragma once

#include <array>
#include <spool/detail/op.hpp>
#include <spool/detail/pool.hpp>

namespace spool::detail {

/// One label for each dimension. The letters are numbered in ASCII order, and the dimensions of `...` follow them.
using Labels = Shape;

inline constexpr std::int64_t letter_count = 52;
inline constexpr std::int64_t label_count = letter_count + max_rank;

/// One integer for each label.
class PerLabel {
public:
    explicit PerLabel(std::int64_t value) { values_.fill(value); }
    std::int64_t operator[](std::int64_t label) const { return values_[static_cast<std::size_t>(label)]; }
    std::int64_t& operator[](std::int64_t label) { return values_[static_cast<std::size_t>(label)]; }

private:
    std::array<std::int64_t, label_count> values_;
};

struct Equation {
    PoolVector<Labels> operands;
    Labels output;
    PerLabel sizes{1};  ///< After broadcasting.
};

Equation parse_equation(const Op& op, std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace spool::detail
