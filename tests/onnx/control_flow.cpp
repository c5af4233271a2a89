// Branches, loops, sequences and local functions.
#include <spool/onnx.hpp>
#include <spool/vmap.hpp>

#include "graph_files.hpp"

namespace spool::testing::onnx {
namespace {

using Words = std::vector<std::string>;
using Ints = std::vector<std::int64_t>;

/// For the inputs to second order, and for the weights.
void check_all_gradients(const io::OnnxModel& model, const Tensors& inputs) {
    const GradcheckReport report = gradcheck([&](In in) { return joined(model.run(in)); }, inputs, {.order = 2});
    CHECK_MESSAGE(report.passed, report);
    const GradcheckReport weights =
        gradcheck([&] { return sum(square(joined(model.run(inputs)))); }, model.parameters());
    CHECK_MESSAGE(weights.passed, weights);
}

/// `y = sum(x) > 0 ? tanh(x * outer) : x * own`, where the branch itself holds `own`.
io::OnnxGraph branching_graph() {
    io::OnnxGraph otherwise = graph_of({}, {{"Mul", {"x", "own"}, {"t"}}}, {"t"});
    otherwise.add_initializer("own", tensor({3.0, 4.0}));
    const io::OnnxGraph then = graph_of({}, {{"Mul", {"x", "outer"}, {"t"}}, {"Tanh", {"t"}, {"u"}}}, {"u"});
    io::OnnxGraph graph = graph_of({"x"},
                                   {{"If", {"positive"}, {"y"}, {{"then_branch", then}, {"else_branch", otherwise}}},
                                    {"ReduceSum", {"x"}, {"total"}},
                                    {"Greater", {"total", "zero"}, {"positive"}}},
                                   {"y"});
    graph.initializers = {{"outer", tensor({0.5, 0.25})}, {"zero", scalar(0.0)}};
    return graph;
}

/// Sets `h = tanh(h * w + x)` up to `n` times while the trip's number is below `stop`, and keeps each `h`.
io::OnnxGraph looping_graph() {
    io::OnnxGraph body = graph_of({"i", "go", "h"},
                                  {{"Mul", {"h", "w"}, {"a"}},
                                   {"Add", {"a", "x"}, {"b"}},
                                   {"Tanh", {"b"}, {"next"}},
                                   {"Less", {"i", "stop"}, {"again"}}},
                                  {"again", "next"});
    body.add_output("next", DType::f64, {2});
    io::OnnxGraph graph = graph_of(
        {"x", "n", "stop"},
        {constant_node("start", scalar(true)), {"Loop", {"n", "start", "x"}, {"last", "all"}, {{"body", body}}}},
        {"last", "all"});
    graph.add_initializer("w", tensor({0.5, -1.5}));
    return graph;
}

TEST_CASE("gradients flow through the branch that an If takes, also to the weights that it captures or holds") {
    io::OnnxModel model = imported(branching_graph());
    CHECK((model.parameters().names() == Words{"outer", "own"}));
    const Tensor x = tensor({1.0, 2.0});
    CHECK(close(model(x), tanh(tensor({0.5, 0.5}))));
    CHECK(close(model(-x), tensor({-3.0, -8.0})));
    sum(model(-x)).backward();
    CHECK(close(model.parameters().at("own").grad(), -x));
    CHECK_FALSE(model.parameters().at("outer").has_grad());
    check_all_gradients(model, {x});
    check_all_gradients(model, {-x});
}

TEST_CASE("gradients flow through each trip of a Loop, under every transform") {
    const io::OnnxModel model = imported(looping_graph());
    const Tensor x = tensor({0.3, -0.4});
    Tensors states{x};
    while (states.size() < 4) states.push_back(tanh(states.back() * tensor({0.5, -1.5}) + x));
    const Tensors counted = model.run({x, scalar(3), scalar(99)});
    CHECK(close(counted[0], states[3]));
    CHECK(close(counted[1], stack({states[1], states[2], states[3]})));
    CHECK(close(model.run({x, scalar(99), scalar(1)})[0], states[2]));
    const Tensors none = model.run({x, scalar(0), scalar(9)});
    CHECK(close(none[0], x));
    CHECK(none[1].shape() == Shape{0, 2});
    check_all_gradients(model, {x, scalar(3), scalar(99)});
    check_ops({{"Loop", {x}, [&](In in) { return model.run({in[0], scalar(3), scalar(99)})[1]; }}});
}

TEST_CASE("a Scan walks either way along any axis, and passes gradients") {
    const io::OnnxGraph body =
        graph_of({"s", "a"}, {{"Mul", {"s", "w"}, {"kept"}}, {"Add", {"kept", "a"}, {"next"}}}, {"next", "next"});
    io::OnnxGraph graph = graph_of({"first", "x"},
                                   {{"Scan",
                                     {"first", "x"},
                                     {"last", "all"},
                                     {{"body", body},
                                      {"num_scan_inputs", 1},
                                      {"scan_input_axes", Ints{-1}},
                                      {"scan_input_directions", Ints{1}},
                                      {"scan_output_axes", Ints{1}},
                                      {"scan_output_directions", Ints{1}}}}},
                                   {"last", "all"});
    graph.add_initializer("w", tensor({2.0}));
    const Tensors inputs{tensor({1.0}), tensor({3.0, 2.0, 1.0}, {1, 3})};
    CHECK(close(imported(graph).run(inputs)[1], tensor({19.0, 8.0, 3.0}, {1, 3})));
    check_all_gradients(imported(graph), inputs);

    graph.opset = 8;
    graph.inputs.push_back({"lengths"});
    graph.nodes[0] = {"Scan", {"lengths", "first", "x"}, {"last", "all"}, {{"body", body}, {"num_scan_inputs", 1}}};
    const Tensors batched =
        imported(graph).run({ones({2, 1}, DType::f64), counting({2, 2, 1}).to(DType::f64), tensor({2, 1})});
    CHECK(close(batched[0], tensor({5.0, 4.0}, {2, 1})));
    CHECK(close(batched[1], tensor({2.0, 5.0, 4.0, 0.0}, {2, 2, 1})));
}

TEST_CASE("a loop's trips have a cap, with those of the loops inside it") {
    const Tensors inputs{tensor({0.3, -0.4}), scalar(11), scalar(99)};
    CHECK(fails_with([&] { imported(looping_graph(), {.max_loop_trips = 10}).run(inputs); },
                     {"Loop", "10 trips", "max_loop_trips"}));
    CHECK(imported(looping_graph(), {.max_loop_trips = 11}).run(inputs)[1].size(0) == 11);

    const io::OnnxGraph inner = graph_of({"j", "on", "v"}, {}, {"on", "v"});
    const io::OnnxGraph outer =
        graph_of({"i", "go", "u"}, {{"Loop", {"n", "", "u"}, {"w"}, {{"body", inner}}}}, {"go", "w"});
    const io::OnnxModel nested =
        imported(graph_of({"n"}, {{"Loop", {"n", "", "n"}, {"y"}, {{"body", outer}}}}, {"y"}), {.max_loop_trips = 12});
    CHECK(nested.run({scalar(3)})[0].item() == 3);
    CHECK(fails_with([&] { nested.run({scalar(4)}); }, {"12 trips"}));
}

TEST_CASE("subgraphs nest up to a limit") {
    io::OnnxGraph graph = graph_of({}, {{"Neg", {"x"}, {"y"}}}, {"y"});
    const auto wrap = [&] {
        graph.inputs.clear();
        graph =
            graph_of({"x", "c"},
                     {{"If", {"c"}, {"y"}, {{"then_branch", graph}, {"else_branch", graph_of({}, {}, {"x"})}}}}, {"y"});
    };
    for (int depth = 0; depth < io::max_onnx_nesting; ++depth) wrap();
    CHECK(imported(graph).run({scalar(2.0), scalar(true)})[0].item() == -2);
    wrap();
    CHECK(fails_with([&] { (void)io::OnnxModel(graph); }, {"nest more than 30"}));
}

TEST_CASE("a subgraph's faults and unsupported operators count as its node's") {
    io::OnnxGraph graph = branching_graph();
    const auto set_branch = [&](const io::OnnxNode& node) {
        graph.nodes[0].attributes["then_branch"] = graph_of({}, {node}, {"t"});
    };
    const Tensor x = tensor({1.0, 2.0});
    set_branch({"Neg", {"nowhere"}, {"t"}});
    CHECK(fails_with([&] { imported(graph); }, {"dangling input \"nowhere\""}));
    set_branch({"Neg", {"y"}, {"t"}});
    CHECK(fails_with([&] { imported(graph); }, {"cycle"}));
    set_branch({"Softmax", {"x"}, {"t"}, {{"axis", 4}}, "", "inside"});
    CHECK(fails_with([&] { imported(graph)(x); }, {"If node \"y\": Softmax node \"inside\"", "no axis 4"}));
    set_branch({"Swirl", {"x"}, {"t"}});
    CHECK(fails_with([&] { imported(graph); }, {"unsupported operators: Swirl"}));
    CHECK(fails_with([&] { imported(graph, {io::OnUnsupported::skip}); }, {"no output is left"}));
    CHECK(close(imported(graph, {io::OnUnsupported::identity})(x), x));
}

TEST_CASE("sequences are values, and carry gradients") {
    const io::OnnxGraph graph = graph_of({"x"},
                                         {constant_node("one", scalar(1)),
                                          {"SplitToSequence", {"x"}, {"rows"}, {{"keepdims", 0}}},
                                          {"SequenceAt", {"rows", "one"}, {"second"}},
                                          {"Exp", {"second"}, {"e"}},
                                          {"SequenceErase", {"rows"}, {"fewer"}},
                                          {"SequenceInsert", {"fewer", "e"}, {"replaced"}},
                                          {"SequenceInsert", {"rows", "e", "one"}, {"more"}},
                                          {"SequenceErase", {"more", "one"}, {"same"}},
                                          {"SequenceConstruct", {"e", "second"}, {"pair"}},
                                          {"SequenceLength", {"more"}, {"count"}},
                                          {"ConcatFromSequence", {"replaced"}, {"a"}, {{"axis", 0}}},
                                          {"ConcatFromSequence", {"same"}, {"b"}, {{"axis", 0}, {"new_axis", 1}}},
                                          {"ConcatFromSequence", {"pair"}, {"c"}, {{"axis", -1}}}},
                                         {"a", "b", "c", "count"});
    const io::OnnxModel model = imported(graph);
    const Tensor x = tensor({0.0, 1.0, 2.0}, {3, 1});
    const Tensors results = model.run({x});
    CHECK(close(results[0], tensor({0.0, 1.0, std::exp(1.0)})));
    CHECK(close(results[1], x));
    CHECK(close(results[2], tensor({std::exp(1.0), 1.0})));
    CHECK(results[3].item() == 4);
    CHECK(gradcheck([&](In in) { return model.run(in)[0]; }, {x}).passed);
    CHECK(fails_with([&] { model.run({counting({1, 1})}); }, {"SequenceAt", "no position 1"}));
    const io::OnnxGraph misused = graph_of({}, {{"SequenceEmpty", {}, {"s"}}, {"Neg", {"s"}, {"y"}}}, {"y"});
    CHECK(fails_with([&] { imported(misused).run(Tensors()); }, {"Neg", "sequence"}));
}

TEST_CASE("a loop builds a sequence") {
    const io::OnnxGraph body = graph_of({"i", "go", "s"}, {{"SequenceInsert", {"s", "i"}, {"t"}}}, {"go", "t"});
    const io::OnnxGraph graph = graph_of({"n"},
                                         {{"SequenceEmpty", {}, {"empty"}, {{"dtype", 7}}},
                                          {"Loop", {"n", "", "empty"}, {"full"}, {{"body", body}}},
                                          {"ConcatFromSequence", {"full"}, {"y"}, {{"axis", 0}, {"new_axis", 1}}}},
                                         {"y"});
    CHECK(equal(imported(graph).run({scalar(20'000)})[0], arange(20'000)));
}

TEST_CASE("a model's local functions take attributes, have defaults and overloads, and call each other") {
    const io::OnnxNode leak{"LeakyRelu", {"a"}, {"t"}, {{"alpha", io::OnnxReference{"slope", 1}}}};
    const io::OnnxNode inner_call{"Leak", {"a", "b"}, {"c"}, {{"slope", io::OnnxReference{"k", 1}}}, "local"};
    io::OnnxGraph graph = graph_of({"x"},
                                   {{"Leak", {"x", "w"}, {"t"}, {}, "local"},
                                    {"Outer", {"x", "w"}, {"u", "v"}, {{"k", 2.0}}, "local"},
                                    {"Leak", {"x"}, {"c"}, {}, "local", "", "plain"}},
                                   {"t", "u", "v", "c"});
    graph.add_initializer("w", tensor({3.0}));
    graph.functions = {
        {"local", "Leak", graph_of({"a", "b"}, {leak, {"Mul", {"t", "b"}, {"c"}}}, {"c"}), {{"slope", 0.5}}},
        {"local", "Leak", graph_of({"a"}, {{"Neg", {"a"}, {"c"}}}, {"c"}), {}, "plain"},
        {"local", "Outer", graph_of({"a", "b"}, {inner_call}, {"c", "a"}), {{"k", {}}}}};
    const io::OnnxModel model = imported(graph);
    const Tensor x = tensor({-1.0});
    CHECK(close(joined(model.run({x})), tensor({-1.5, -6.0, -1.0, 1.0})));
    CHECK((model.parameters().names() == Words{"w"}));
    check_all_gradients(model, {x});
    const auto swapped = [](const io::OnnxNode& /*node*/, In in) { return Tensors{in[1], in[0]}; };
    CHECK(imported(graph, {.handlers = {{"local::Outer", swapped}}}).run({x})[1].item() == 3);

    graph.functions[0].body = graph_of({"a", "b"}, {inner_call}, {"c"});
    CHECK(fails_with([&] { imported(graph); }, {"nest more than 30"}));
}

}  // namespace
}  // namespace spool::testing::onnx
