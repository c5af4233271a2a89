// The lengths of the sequences in a padded batch.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/detail/storage.hpp>

namespace spool::detail {

/// `lengths` as a contiguous tensor, checked to hold `count` integers from 0 to `most`.
inline Tensor checked_lengths(const Op& op, std::string_view name, const Tensor& lengths, std::int64_t count,
                              std::int64_t most) {
    if (lengths.dtype() != DType::i64) op.fail<Error>(name, " must be i64, not ", lengths.dtype());
    if (lengths.dim() > 1 || lengths.numel() != count)
        op.fail("a batch of ", count, " needs as many ", name, ", not ", lengths.shape());
    Tensor checked = packed(lengths);
    for (const std::int64_t length : std::span(raw<std::int64_t>(checked), count)) {
        if (length < 0 || length > most) op.fail(name, " must be from 0 to ", most, ", not ", length);
    }
    return checked;
}

}  // namespace spool::detail
