// Reductions, sorting and products.
#include <sstream>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Expr reduced(Call& c, const char* op_type, const Expr& x) { return reduce(op_type, x, c.axes(), c.flag("keepdim")); }

OpAndForm reduction(const Definition& op, const char* op_type) {
    return {op, [op_type](Call& c) { return reduced(c, op_type, c[0]); }};
}

Expr comparable(Call& c) { return c.given(0).to(wider(c.dtype(0), DType::i64)); }

Expr position_of(Call& c, const char* op_type) {
    if (c.is_set("dim"))
        return node(op_type, {comparable(c)}, {{"axis", c.axis()}, {"keepdims", std::int64_t{c.flag("keepdim")}}});
    return c.reshaped_to_result(node(op_type, {flatten(comparable(c))}, {{"axis", 0}}));
}

Exprs first_extreme(Call& c, const char* values, const char* indices) {
    return {reduce(values, c[0], {c.axis()}, c.flag("keepdim")), position_of(c, indices)};
}

Expr count_of(Call& c, const Expr& flags) { return reduced(c, "ReduceSum", flags.to(c.working_type())); }

Expr variance(Call& c) {
    const Expr squares = reduced(c, "ReduceSumSquare", c[0] - reduce("ReduceMean", c[0], c.axes(), keepdim));
    Expr count = c.axes().empty() ? node("Size", {c[0]}) : 1;
    for (const std::int64_t axis : c.axes()) count = count * c[0].size(axis);
    return squares / node("Max", {count.to(squares.dtype) - c.real("correction"), 0});
}

Expr norm(Call& c) {
    const double order = c.real("ord");
    if (order == 0) return count_of(c, truth(c, 0));
    if (order == 1 || order == 2) return reduced(c, order == 1 ? "ReduceL1" : "ReduceL2", c[0]);
    const Expr sizes = node("Abs", {c[0]});
    if (std::isinf(order)) return reduced(c, order > 0 ? "ReduceMax" : "ReduceMin", sizes);
    return node("Pow", {reduced(c, "ReduceSum", node("Pow", {sizes, order})), 1 / order});
}

Expr manhattan(Call& c) {
    return reduce("ReduceL1", unsqueeze(c[0], {c.rank() - 1}) - unsqueeze(c[1], {c.rank() - 2}), {c.rank()}, false);
}

Exprs ordered(Call& c, const Expr& x, const Expr& count, bool largest) {
    const Exprs found = node("TopK", {x, count}, {{"axis", c.axis()}, {"largest", std::int64_t{largest}}}, 2);
    return {found[0], {c.write, found[1].name, DType::i64}};
}

Exprs sorted(Call& c, const Expr& x) { return ordered(c, x, unsqueeze(x.size(c.axis()), {0}), c.flag("descending")); }

Expr linear(Call& c) {
    if (c.rank() == 2 && c.rank(1) == 2 && is_floating(c.working_type()))
        return node("Gemm", {c[0], c[1], c[2]}, {{"transB", 1}});
    const Expr product = node("MatMul", {c[0], node("Transpose", {c[1]})});
    return c.has(2) ? product + c[2] : product;
}

/// Runtimes differ on capitals, on the order of an implicit output and on ellipses of several lengths. So each axis
/// gets a small letter, and the output is spelled out.
std::string plain_equation(const Call& c) {
    std::string given = c.get<std::string>("equation");
    std::erase(given, ' ');
    const std::size_t arrow = given.find("->");
    // The axes of an ellipsis are numbered from its right end, with codes that no letter has.
    std::string broadcast;
    const auto spelled = [&](std::string term, std::size_t count) {
        while (broadcast.size() < count) broadcast.insert(0, 1, static_cast<char>(-1 - std::ssize(broadcast)));
        const std::size_t dots = term.find("...");
        return dots == std::string::npos ? term : term.replace(dots, 3, broadcast, broadcast.size() - count);
    };
    std::string left;
    std::istringstream terms(given.substr(0, arrow) + ',');
    std::size_t input = 0;
    for (std::string term; std::getline(terms, term, ','); ++input) {
        const auto named = std::ranges::count_if(term, [](char symbol) { return symbol != '.'; });
        left += (input == 0 ? "" : ",") + spelled(term, c.rank(input) - named);
    }
    std::string right = arrow == std::string::npos ? "..." : given.substr(arrow + 2);
    for (char letter = 'A'; letter <= 'z' && arrow == std::string::npos; ++letter) {
        if (std::ranges::count(left, letter) == 1) right += letter;
    }
    std::string equation = left + "->" + spelled(right, broadcast.size());
    std::string seen;
    for (char& symbol : equation) {
        if (symbol == ',' || symbol == '-' || symbol == '>') continue;
        if (seen.find(symbol) == std::string::npos) seen += symbol;
        if (seen.size() > 26) c.refuse("ONNX has only 26 letters for its axes");
        symbol = static_cast<char>('a' + seen.find(symbol));
    }
    return equation;
}

Expr einsum(Call& c) {
    c.need_opset(12);
    Exprs operands;
    for (std::size_t i = 0; i < c.input_count(); ++i) operands.push_back(c[i]);
    return node("Einsum", operands, {{"equation", plain_equation(c)}});
}

/// `CumProd` is newer than the opsets here, and a sum of logarithms would lose signs, zeros and digits.
Expr running_product(Call& c) {
    if (c.rank() == 0) return c[0];
    const io::OnnxType type = io::onnx_type(c.write.stored(c.working_type()));
    const auto value = [&](const char* stem) { return io::OnnxValue{c.write.new_name(stem), type}; };
    io::OnnxGraph body{
        .name = "cumprod", .inputs = {value("before"), value("factor")}, .outputs = {value("after"), value("product")}};
    body.add_node({"Mul", {body.inputs[0].name, body.inputs[1].name}, {body.outputs[0].name}});
    body.add_node({"Identity", {body.outputs[0].name}, {body.outputs[1].name}});
    const Expr x = swap_axes(c[0], c.rank(), 0, c.axis());
    const Expr first = node("Expand", {c.number(1), reduce("ReduceSum", x, {0}).shape()});
    const Expr products = node("Scan", {first, x}, {{"body", body}, {"num_scan_inputs", 1}}, 2)[1];
    return swap_axes(products, c.rank(), 0, c.axis());
}

}  // namespace

Family reduction_forms() {
    return {
        reduction(sum_op, "ReduceSum"),
        reduction(mean_op, "ReduceMean"),
        reduction(prod_op, "ReduceProd"),
        reduction(amax_op, "ReduceMax"),
        reduction(amin_op, "ReduceMin"),
        reduction(logsumexp_op, "ReduceLogSumExp"),
        {argmax_op, [](Call& c) { return position_of(c, "ArgMax"); }},
        {argmin_op, [](Call& c) { return position_of(c, "ArgMin"); }},
        {max_op, [](Call& c) { return first_extreme(c, "ReduceMax", "ArgMax"); }},
        {min_op, [](Call& c) { return first_extreme(c, "ReduceMin", "ArgMin"); }},
        {any_op, [](Call& c) { return count_of(c, truth(c, 0)) > 0; }},
        {all_op, [](Call& c) { return count_of(c, !truth(c, 0)) == 0; }},
        {var_op, variance},
        {std_op, [](Call& c) { return node("Sqrt", {variance(c)}); }},
        {vector_norm_op, norm},
        {manhattan_op, manhattan},
        {cumsum_op, [](Call& c) { return node("CumSum", {c[0], c.write.index(c.axis())}); }},
        {cumprod_op, running_product},

        {sort_op, [](Call& c) { return sorted(c, c[0]); }},
        {argsort_op, [](Call& c) { return sorted(c, comparable(c))[1]; }},
        {topk_op, [](Call& c) { return ordered(c, c[0], c.list(c.in_each_run("k")), c.flag("largest")); }},

        {linear_layer_op, linear},
        {einsum_op, einsum},
    };
}

}  // namespace spool::detail::onnx_export
