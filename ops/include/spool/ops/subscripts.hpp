// Reading and writing parts of a tensor by NumPy's rules.
//
//     using namespace indexing;
//     const Tensor last_steps = x[{Slice(), -1}];       // x[:, -1]
//     const Tensor picked = scores[{rows, columns}];    // One element for each pair.
//     set_at(x, {Ellipsis, Slice(1, None, 2)}, 0);      // x[..., 1::2] = 0
#pragma once

#include <optional>
#include <spool/operand.hpp>
#include <spool/parameter.hpp>
#include <variant>
#include <vector>

namespace spool::indexing {

/// Python's `start:stop:step`. An end may be negative or `None`, and is clipped. The step is not 0.
struct Slice {
    explicit Slice(std::optional<std::int64_t> from = {}, std::optional<std::int64_t> to = {},
                   std::optional<std::int64_t> by = {})
        : start(from), stop(to), step(by.value_or(1)) {}

    std::optional<std::int64_t> start;  ///< The first entry.
    std::optional<std::int64_t> stop;   ///< The entry at which it stops, which is left out.
    std::int64_t step;                  ///< A negative one goes backward.
};

#ifndef None  // X11 has such a macro. `std::nullopt` serves there.
/// A new dimension of size 1, or an open end of a slice.
inline constexpr std::nullopt_t None = std::nullopt;
#endif

/// The type of `Ellipsis`.
struct EllipsisMark {};
/// As many whole dimensions as the other indices leave.
inline constexpr EllipsisMark Ellipsis;

/// An integer, a slice, `None`, `Ellipsis`, a tensor of integers, or a boolean mask over as many dimensions as it has.
struct Index {
    template <detail::Integer T>
    Index(T position) : value(static_cast<std::int64_t>(position)) {}
    Index(const Slice& slice) : value(slice) {}
    Index(std::nullopt_t none) : value(none) {}
    Index(EllipsisMark ellipsis) : value(ellipsis) {}
    Index(const Tensor& tensor) : value(tensor) {}
    Index(const Parameter& buffer) : value(buffer.value()) {}

    std::variant<std::int64_t, Slice, std::nullopt_t, EllipsisMark, Tensor> value;  ///< Whichever was given.
};

/// What stands between the brackets: one index, several in braces, or a vector of them.
class Subscript {
public:
    template <std::convertible_to<Index> One>
    Subscript(const One& index) : indices{Index(index)} {}
    Subscript(std::initializer_list<Index> list) : indices(list) {}
    Subscript(std::vector<Index> list) : indices(std::move(list)) {}

    std::vector<Index> indices;  ///< From the first dimension on.
};

}  // namespace spool::indexing

namespace spool {

/// `x[subscript] = value`, by the rules of `+=`: it is recorded, and under `NoGrad` a leaf stays that leaf. `value`
/// broadcasts to the part. Where a place is named twice, the last value stays and gets the gradient.
void set_at(Tensor& x, const indexing::Subscript& subscript, Operand value);

}  // namespace spool
