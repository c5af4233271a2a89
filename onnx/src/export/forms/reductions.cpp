// Reductions, sorting and products.
#include <sstream>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Name reduced(Call& c, const char* op_type, const Name& x) {
    return c.write.reduce(op_type, x, c.axes(), c.flag("keepdim"));
}

OpAndForm reduction(const Definition& op, const char* op_type) {
    return {op, [op_type](Call& c) { return reduced(c, op_type, c[0]); }};
}

Name comparable(Call& c) { return c.input_as(0, wider(c.dtype(0), DType::i64)); }

Name position_of(Call& c, const char* op_type) {
    if (c.is_set("dim"))
        return c.write(op_type, {comparable(c)}, {{"axis", c.axis()}, {"keepdims", std::int64_t{c.flag("keepdim")}}});
    const Name flat = c.write("Reshape", {comparable(c), c.write.ints({-1})});
    return c.reshaped_to_result(c.write(op_type, {flat}, {{"axis", 0}}));
}

OpAndForm first_extreme(const Definition& op, const char* values, const char* indices) {
    return {op, [=](Call& c) {
                return Names{c.write.reduce(values, c[0], {c.axis()}, c.flag("keepdim")), position_of(c, indices)};
            }};
}

/// How many elements are true or, with `negated`, false.
Name count_of(Call& c, bool negated, DType dtype) {
    const Name flags = c.input_as(0, DType::boolean);
    return reduced(c, "ReduceSum", c.write.cast(negated ? c.write("Not", {flags}) : flags, DType::boolean, dtype));
}

Name variance(Call& c) {
    const Name centred = c.write("Sub", {c[0], c.write.reduce("ReduceMean", c[0], c.axes(), true)});
    const Name squares = reduced(c, "ReduceSumSquare", centred);
    Name count = c.axes().empty() ? c.write("Size", {c[0]}) : c.write.number(1, DType::i64);
    for (const std::int64_t axis : c.axes()) count = c.write("Mul", {count, c.write.size_of(c[0], axis)});
    count = c.write("Sub", {c.write.cast(count, DType::i64, c.working_type()), c.number(c.real("correction"))});
    return c.write("Div", {squares, c.write("Max", {count, c.number(0)})});
}

Name norm(Call& c) {
    const double order = c.real("ord");
    if (order == 0) return count_of(c, false, c.working_type());
    if (order == 1 || order == 2) return reduced(c, order == 1 ? "ReduceL1" : "ReduceL2", c[0]);
    const Name sizes = c.write("Abs", {c[0]});
    if (std::isinf(order)) return reduced(c, order > 0 ? "ReduceMax" : "ReduceMin", sizes);
    return c.write("Pow", {reduced(c, "ReduceSum", c.write("Pow", {sizes, c.number(order)})), c.number(1 / order)});
}

Names ordered(Call& c, const Name& x, const Name& count, bool largest) {
    return c.write.add({"TopK", {x, count}, {}, {{"axis", c.axis()}, {"largest", std::int64_t{largest}}}}, 2);
}

Names sorted(Call& c, const Name& x) {
    return ordered(c, x, c.write.unsqueeze(c.write.size_of(x, c.axis()), {0}), c.flag("descending"));
}

Name linear(Call& c) {
    if (c.rank() == 2 && c.rank(1) == 2 && is_floating(c.working_type()))
        return c.write("Gemm", {c[0], c[1], c[2]}, {{"transB", 1}});
    const Name product = c.write("MatMul", {c[0], c.write("Transpose", {c[1]})});
    return c.has(2) ? c.write("Add", {product, c[2]}) : product;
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

Name einsum(Call& c) {
    c.need_opset(12);
    Names operands;
    for (std::size_t i = 0; i < c.input_count(); ++i) operands.push_back(c[i]);
    return c.write("Einsum", operands, {{"equation", plain_equation(c)}});
}

/// `CumProd` is newer than the opsets here, and a sum of logarithms would lose signs, zeros and digits.
Name running_product(Call& c) {
    if (c.rank() == 0) return c[0];
    const io::OnnxType type = io::onnx_type(c.write.stored(c.working_type()));
    const auto value = [&](const char* stem) { return io::OnnxValue{c.write.new_name(stem), type}; };
    io::OnnxGraph body{
        .name = "cumprod", .inputs = {value("before"), value("factor")}, .outputs = {value("after"), value("product")}};
    body.add_node({"Mul", {body.inputs[0].name, body.inputs[1].name}, {body.outputs[0].name}});
    body.add_node({"Identity", {body.outputs[0].name}, {body.outputs[1].name}});
    const Name x = c.write.swap_axes(c[0], c.rank(), 0, c.axis());
    const Name first = c.write("Expand", {c.number(1), c.write("Shape", {c.write.reduce("ReduceSum", x, {0}, false)})});
    const Name products = c.add({"Scan", {first, x}, {}, {{"body", body}, {"num_scan_inputs", 1}}}, 2)[1];
    return c.write.swap_axes(products, c.rank(), 0, c.axis());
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
        first_extreme(max_op, "ReduceMax", "ArgMax"),
        first_extreme(min_op, "ReduceMin", "ArgMin"),
        {any_op, [](Call& c) { return c.write("Greater", {count_of(c, false, DType::i64), c.number(0)}); }},
        {all_op, [](Call& c) { return c.write("Equal", {count_of(c, true, DType::i64), c.number(0)}); }},
        {var_op, variance},
        {std_op, [](Call& c) { return c.write("Sqrt", {variance(c)}); }},
        {vector_norm_op, norm},
        {cumsum_op, [](Call& c) { return c.write("CumSum", {c[0], c.write.number(c.axis(), DType::i64)}); }},
        {cumprod_op, running_product},

        {sort_op, [](Call& c) { return sorted(c, c[0]); }},
        {argsort_op, [](Call& c) { return sorted(c, comparable(c))[1]; }},
        {topk_op,
         [](Call& c) { return ordered(c, c[0], c.list(c.in_each_run<std::int64_t>("k")), c.flag("largest")); }},

        {matmul_op, [](Call& c) { return c.write("MatMul", {c[0], c[1]}); }},
        {dot_op, [](Call& c) { return c.write("MatMul", {c[0], c[1]}); }},
        {linear_layer_op, linear},
        {einsum_op, einsum},
        {det_op, [](Call& c) { return c.write("Det", {c[0]}); }},
    };
}

}  // namespace spool::detail::onnx_export
