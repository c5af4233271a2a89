// Ops on sequences: attention, recurrent layers and the Fourier transform.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

/// Keys or values, with a head for each of the query's.
Expr with_query_heads(Call& c, std::size_t input) {
    if (!c.flag("enable_gqa")) return c[input];
    const std::int64_t heads = c.size(0, -3);
    Ints sources;
    for (std::int64_t head = 0; head < heads; ++head) sources.push_back(head / (heads / c.size(input, -3)));
    return take(c[input], c.wrapped(-3, input), sources);
}

Expr attention(Call& c) {
    if (c.real("dropout_p") > 0) c.refuse("it draws random numbers; pass a dropout_p of 0 in eval mode");
    constexpr double hidden = -std::numeric_limits<double>::infinity();
    const Expr scale = c.is_set("scale") ? c.number_from("scale") : 1 / std::sqrt(c.size(0, -1));
    const Expr keys = swap_axes(with_query_heads(c, 1), c.rank(1), c.rank(1) - 2, c.rank(1) - 1);
    Expr scores = node("MatMul", {c[0] * scale, keys});
    std::int64_t rank = std::max(c.rank(0), c.rank(1));
    const bool lower_right = c.flag("causal_lower_right");
    if (lower_right || c.flag("is_causal")) {
        const Expr past = lower_right ? scores.size(rank - 1) - scores.size(rank - 2) : 0;
        scores = where(above_diagonal(scores, rank, past), hidden, scores);
    }
    if (c.has(3)) {
        rank = std::max(rank, c.rank(3));
        scores = c.dtype(3) == DType::boolean ? where(c.given(3), scores, hidden) : scores + c[3];
    }
    Expr weights = softmax_along("Softmax", scores, rank, rank - 1);
    // A query that sees no key gives zeros.
    if (c.has(3) || lower_right)
        weights = where(reduce("ReduceMax", scores, {rank - 1}, keepdim) == hidden, 0, weights);
    return node("MatMul", {weights, with_query_heads(c, 2)});
}

/// `gates` has, for each of ONNX's gates, its place among PyTorch's. The initializers keep PyTorch's order.
Exprs recurrent(Call& c, const char* op_type, const Ints& gates, io::OnnxAttributes attributes) {
    const std::size_t states = c.output_count() - 1;
    const std::size_t weights = 1 + states;
    const std::int64_t hidden = c.size(weights + 1, 1);
    Ints rows;
    for (const std::int64_t gate : gates) {
        for (std::int64_t row = 0; row < hidden; ++row) rows.push_back(gate * hidden + row);
    }
    const Expr order = c.write.constant(tensor(rows, {1, rows.size()}));
    const auto reordered = [&](std::size_t input) {
        return c.has(input) ? node("Gather", {c[input], order})
                            : c.write.constant(zeros({1, rows.size()}, c.working_type()));
    };
    const Expr lengths = c.has(weights + 4) ? c.given(weights + 4).to(io::OnnxType::i32) : Expr();
    Exprs inputs{c[0], reordered(weights), reordered(weights + 1),
                 concat({reordered(weights + 2), reordered(weights + 3)}, 1), lengths};
    for (std::size_t state = 1; state <= states; ++state)
        inputs.push_back(c.has(state) ? unsqueeze(c[state], {0}) : Expr());
    attributes["hidden_size"] = hidden;
    attributes["direction"] = c.flag("reverse") ? "reverse" : "forward";

    Exprs outputs = node(op_type, inputs, attributes, c.output_count());
    for (Expr& output : outputs) output = squeeze(output, {&output == outputs.data() ? 1 : 0});
    return outputs;
}

/// It lies under all of <spool/fft.hpp>. Its length may follow a free axis.
Exprs fourier_transform(Call& c) {
    c.need_opset(17);
    const std::int64_t axis = c.axis() + 1, last = c.rank() + 1;  // Before opset 20, the first axis must be a batch.
    const Expr n = c.index(c.in_each_run("n"));
    const auto part = [&](std::size_t i) { return unsqueeze(c[i], {0, last}); };
    Expr x = c.has(1) ? concat({part(0), part(1)}, last) : part(0);
    const std::int64_t inverse = c.flag("inverse");
    x = c.opset() < 20 ? node("DFT", {x, n}, {{"axis", axis}, {"inverse", inverse}})
                       : node("DFT", {x, n, c.write.index(axis)}, {{"inverse", inverse}});
    x = node("Slice", {x, Ints{0}, c.list(c.in_each_run("count")), Ints{axis}});
    const double power = static_cast<double>(inverse) - c.real("power");  // ONNX's inverse divides by n.
    if (power != 0) x = x * node("Pow", {n.to(x.dtype), power});
    Exprs parts;
    while (parts.size() < c.output_count())
        parts.push_back(squeeze(take(x, last, c.write.index(std::ssize(parts))), {0}));
    return parts;
}

}  // namespace

Family sequence_forms() {
    return {
        {scaled_dot_product_attention_op, attention},
        {dft_op, fourier_transform},
        {lstm_op, [](Call& c) { return recurrent(c, "LSTM", {0, 3, 1, 2}, {}); }},
        {gru_op, [](Call& c) { return recurrent(c, "GRU", {1, 0, 2}, {{"linear_before_reset", 1}}); }},
        {rnn_tanh_op, [](Call& c) { return recurrent(c, "RNN", {0}, {}); }},
        {rnn_relu_op, [](Call& c) { return recurrent(c, "RNN", {0}, {{"activations", Names{"Relu"}}}); }},
    };
}

}  // namespace spool::detail::onnx_export
