// How each op is written in ONNX. A family of forms is a table in a file of its own.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>
#include <spool/detail/definitions.hpp>
#include <spool/ops.hpp>

#include "export/call.hpp"
#include "import/value.hpp"

namespace spool::detail::onnx_export {

using Form = std::function<Names(Call&)>;

struct OpAndForm {
    /// For a function that returns one expression, or several. The first is cast to the type of the op's result.
    template <class Function>
    OpAndForm(const Definition& definition, Function function)
        : op(&definition), form([function](Call& call) { return Exprs{function(call)}; }) {}

    const Definition* op;
    std::function<Exprs(Call&)> form;
};
using Family = std::vector<OpAndForm>;

Family elementwise_forms();
Family activation_forms();
Family reduction_forms();
Family shape_forms();
Family indexing_forms();
Family window_forms();
Family normalization_forms();
Family sequence_forms();
Family loss_forms();
Family resampling_forms();

/// Spool's own form of an op, and the one that a user gave for a name. Empty if there is none.
Form own_form(const Definition* op);
Form users_form(std::string_view op);

inline Expr truth(Call& call, std::size_t input) { return call.given(input).to(DType::boolean); }
/// Along an axis of a tensor of that rank. Before opset 13, ONNX would take all later axes with it.
Expr softmax_along(const std::string& op_type, const Expr& x, std::int64_t rank, std::int64_t axis);
/// Adaptive pooling over the last `axes` of a batch.
Expr adaptive_pool(Call& call, Expr x, std::int64_t axes, bool takes_means);
/// A boolean matrix of `x`'s last two sizes: whether `column - row` is greater than `diagonal`.
Expr above_diagonal(const Expr& x, std::int64_t rank, const Expr& diagonal);
/// The first input with `source`, which broadcasts, at the entries along the op's axis that the vector `list` names.
Expr written_entries(Call& call, const Expr& list, const Expr& source, const std::string& reduction = "");

}  // namespace spool::detail::onnx_export
