// How each op is written in ONNX. A family of forms is a table in a file of its own.
#pragma once

#include "export/call.hpp"

namespace spool::detail::onnx_export {

using Form = std::function<Names(Call&)>;

struct NamedForm {
    /// For a function that returns one name, or several.
    template <class Function>
    NamedForm(std::string_view name, Function function)
        : op(name), form([function](Call& call) { return Names{function(call)}; }) {}

    std::string_view op;
    Form form;
};
using Family = std::vector<NamedForm>;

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

/// A user's form, or else Spool's own. Empty if there is none.
Form form_of(std::string_view op);
/// Whether the op is known to be the ops that it calls. The tracer finds that out for most, but not for one that reads
/// its inputs to check them, or that starts from `zeros`.
bool is_composed(std::string_view op);
/// Whether Spool has a form for the op, or composes it.
bool is_built_in(std::string_view op);

/// Along an axis of a tensor of that rank. Before opset 13, ONNX would take all later axes with it.
Name softmax_along(Call& call, const std::string& op_type, const Name& x, std::int64_t rank, std::int64_t axis);
/// Adaptive pooling over the last `axes` of a batch.
Name adaptive_pool(Call& call, Name x, std::int64_t axes, bool takes_means);
/// A boolean matrix of `x`'s last two sizes: whether `column - row` is greater than `diagonal`.
Name above_diagonal(Call& call, const Name& x, std::int64_t rank, const Name& diagonal);

}  // namespace spool::detail::onnx_export
