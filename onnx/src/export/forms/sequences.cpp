// Attention and recurrent layers.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

/// Keys or values, with a head for each of the query's.
Name with_query_heads(Call& c, std::size_t input) {
    if (!c.flag("enable_gqa")) return c[input];
    const std::int64_t heads = c.size(0, -3);
    Ints sources;
    for (std::int64_t head = 0; head < heads; ++head) sources.push_back(head / (heads / c.size(input, -3)));
    return c.write("Gather", {c[input], c.write.ints(sources)}, {{"axis", c.wrapped(-3, input)}});
}

Name attention(Call& c) {
    if (c.real("dropout_p") > 0) c.refuse("it draws random numbers; pass a dropout_p of 0 in eval mode");
    const Name hidden = c.number(-std::numeric_limits<double>::infinity());
    const Name scale = c.is_set("scale") ? c.number_from("scale") : c.number(1 / std::sqrt(c.size(0, -1)));
    const Name keys = c.write.swap_axes(with_query_heads(c, 1), c.rank(1), c.rank(1) - 2, c.rank(1) - 1);
    Name scores = c.write("MatMul", {c.write("Mul", {c[0], scale}), keys});
    std::int64_t rank = std::max(c.rank(0), c.rank(1));
    const bool lower_right = c.flag("causal_lower_right");
    if (lower_right || c.flag("is_causal")) {
        const Name past = lower_right
                              ? c.write("Sub", {c.write.size_of(scores, rank - 1), c.write.size_of(scores, rank - 2)})
                              : c.write.ints({0});
        scores = c.write("Where", {above_diagonal(c, scores, rank, past), hidden, scores});
    }
    if (!c.has(3) && !lower_right)
        return c.write("MatMul", {softmax_along(c, "Softmax", scores, rank, rank - 1), with_query_heads(c, 2)});

    if (c.has(3)) {
        rank = std::max(rank, c.rank(3));
        scores = c.dtype(3) != DType::boolean ? c.write("Add", {scores, c[3]})
                                              : c.write("Where", {c.input(3), scores, hidden});
    }
    // A query that sees no key gives zeros.
    const Name is_blind = c.write("Equal", {c.write.reduce("ReduceMax", scores, {rank - 1}, true), hidden});
    const Name weights = c.write("Where", {is_blind, c.number(0), softmax_along(c, "Softmax", scores, rank, rank - 1)});
    return c.write("MatMul", {weights, with_query_heads(c, 2)});
}

/// `gates` has, for each of ONNX's gates, its place among PyTorch's. The initializers keep PyTorch's order.
Names recurrent(Call& c, const char* op_type, const Ints& gates, io::OnnxAttributes attributes) {
    const std::size_t states = c.output_count() - 1;
    const std::size_t weights = 1 + states;
    const std::int64_t hidden = c.size(weights + 1, 1);
    Ints rows;
    for (const std::int64_t gate : gates) {
        for (std::int64_t row = 0; row < hidden; ++row) rows.push_back(gate * hidden + row);
    }
    const Name order = c.constant(tensor(rows, {1, rows.size()}));
    const auto reordered = [&](std::size_t input) {
        return c.has(input) ? c.write("Gather", {c[input], order})
                            : c.constant(zeros({1, rows.size()}, c.working_type()));
    };
    constexpr std::int64_t int32 = 6;
    const Name lengths = c.has(weights + 4) ? c.write("Cast", {c.input(weights + 4)}, {{"to", int32}}) : "";
    Names inputs{c[0], reordered(weights), reordered(weights + 1),
                 c.write.concat({reordered(weights + 2), reordered(weights + 3)}, 1), lengths};
    for (std::size_t state = 1; state <= states; ++state)
        inputs.push_back(c.has(state) ? c.write.unsqueeze(c[state], {0}) : "");
    attributes["hidden_size"] = hidden;
    attributes["direction"] = std::string(c.flag("reverse") ? "reverse" : "forward");

    Names outputs = c.add({op_type, inputs, {}, attributes}, c.output_count());
    for (Name& output : outputs) output = c.write.squeeze(output, {&output == outputs.data() ? 1 : 0});
    return outputs;
}

}  // namespace

Family sequence_forms() {
    return {
        {scaled_dot_product_attention_op, attention},
        {lstm_op, [](Call& c) { return recurrent(c, "LSTM", {0, 3, 1, 2}, {}); }},
        {gru_op, [](Call& c) { return recurrent(c, "GRU", {1, 0, 2}, {{"linear_before_reset", 1}}); }},
        {rnn_tanh_op, [](Call& c) { return recurrent(c, "RNN", {0}, {}); }},
        {rnn_relu_op, [](Call& c) { return recurrent(c, "RNN", {0}, {{"activations", Names{"Relu"}}}); }},
    };
}

}  // namespace spool::detail::onnx_export
