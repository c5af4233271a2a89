// The lengths of the sequences in a padded batch.
#pragma once

#include <spool/basic_ops.hpp>
#include <spool/detail/definitions.hpp>
#include <spool/detail/op.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/piecewise.hpp>

namespace spool::detail {

/// `lengths` as a contiguous vector, checked to hold `count` integers from 0 to `most`.
inline Tensor checked_lengths(const Op& op, std::string_view name, const Tensor& lengths, std::int64_t count,
                              std::int64_t most) {
    if (lengths.dtype() != DType::i64) op.fail<Error>(name, " must be i64, not ", lengths.dtype());
    if (lengths.dim() > 1 || lengths.numel() != count)
        op.fail("a batch of ", count, " needs as many ", name, ", not ", lengths.shape());
    const Tensor within = clamp(lengths, 0, most);
    require_all<ShapeError>(op.name(), within == lengths, text(name, " must be from 0 to ", most), lengths);
    return contiguous(reshape(within, {count}));
}

}  // namespace spool::detail
