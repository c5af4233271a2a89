#include <spool/detail/fail.hpp>
#include <spool/ops/recurrent.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

Tensor pad_sequence(const std::vector<Tensor>& sequences, bool batch_first, Scalar padding_value) {
    if (sequences.empty()) fail<ShapeError>("pad_sequence: needs at least one sequence");
    std::int64_t longest = 0;
    for (const Tensor& sequence : sequences) {
        const Shape& shape = sequence.shape();
        const Shape& first = sequences[0].shape();
        if (shape.empty()) fail<ShapeError>("pad_sequence: a scalar is no sequence");
        if (!std::equal(shape.begin() + 1, shape.end(), first.begin() + 1, first.end()))
            fail<ShapeError>("pad_sequence: the sequences may differ only in their first size: ", first, " and ",
                             shape);
        longest = std::max(longest, shape[0]);
    }
    std::vector<Tensor> padded;
    for (const Tensor& x : sequences)
        padded.push_back(pad(x, margins_along(0, x.dim(), 0, longest - x.size(0)), {.value = padding_value}));
    return stack(padded, batch_first ? 0 : 1);
}

}  // namespace spool
