// Evenly spaced entries along one dimension: what `slice`, `narrow`, `select` and `split` have in common.
#pragma once

#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/storage.hpp>

namespace spool::detail {

struct Region {
    std::int64_t dim = 0;
    std::int64_t start = 0;
    std::int64_t length = 1;
    std::int64_t step = 1;
    bool drops_dim = false;

    /// The view of this region, without history.
    [[nodiscard]] Tensor of(const Tensor& x) const {
        Shape shape = x.shape();
        Strides strides = x.strides();
        shape[dim] = length;
        if (length > 1) strides[dim] *= step;
        if (drops_dim) {
            shape.erase(dim);
            strides.erase(dim);
        }
        return view(x, shape, strides, start * x.strides()[dim]);
    }
};

/// `dim` as an index from the front, for an op that a scalar has no dimension for.
inline std::int64_t existing_dim(const Op& op, std::int64_t dim, const Shape& shape) {
    if (shape.empty()) op.fail("a scalar has no dimension ", dim);
    return wrap_dim(op.name(), dim, shape);
}

/// The value of `x` in storage that may be written. `x` keeps its place on the tape.
inline Tensor writable_value(Tensor& x) { return is_exclusive(x) ? take_value(x) : copy_of(x); }

}  // namespace spool::detail
