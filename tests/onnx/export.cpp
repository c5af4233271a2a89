#include <spool/detail/op.hpp>

#include "export_cases/cases.hpp"
#include "support/checks.hpp"
#include "support/folder.hpp"
#include "support/memory_limit.hpp"

using namespace spool;
using namespace spool::testing;
using Names = std::vector<std::string>;

namespace {

void check_round_trips(const std::vector<testing::onnx::ExportCase>& cases) {
    const Folder folder;
    for (const auto& each : cases) {
        for (const std::int64_t opset : {each.least_opset, io::max_export_opset}) {
            INFO(each.name, " at opset ", opset);
            const std::string error = error_of([&] { each.trace(opset).save(folder / "model.onnx"); });
            CHECK(error == "");
            if (!error.empty()) continue;
            const io::OnnxValidation validation = io::validate_onnx(folder / "model.onnx");
            CHECK_MESSAGE(validation.valid, validation);
            const io::OnnxModel model = io::import_onnx(folder / "model.onnx");
            for (const Tensors& inputs : {each.inputs(1, 8), each.inputs(6, 9)}) {
                const Tensors expected = each.expected(inputs);
                const Tensors actual = model.run(inputs);
                for (std::size_t i = 0; i < expected.size(); ++i) {
                    INFO("output ", i);
                    CHECK(actual[i].dtype() == expected[i].dtype());
                    CHECK(close(actual[i], expected[i], 2e-4));
                }
            }
        }
    }
}

io::OnnxGraph traced(const std::function<Tensor(const Tensor&)>& function, const Tensor& example,
                     const io::OnnxExportOptions& options = {}) {
    return io::trace_onnx([&](In in) { return Tensors{function(in[0])}; }, {example}, options);
}

bool is_refused(const std::function<Tensor(const Tensor&)>& function, const Names& words) {
    return fails_with([&] { traced(function, randn({3, 3})); }, words);
}

std::string printed(const io::OnnxValue& value) { return (std::ostringstream() << value).str(); }

Tensor raw_double(OpName name, const Tensor& x) {
    Tensor value = x.detach();
    for (float& v : value.mutable_data<float>()) v *= 2;
    return record({.name = name}, value, wrt(x, [](const Tensor& g) { return 2 * g; }));
}

}  // namespace

TEST_CASE("every layer exports, and runs at other sizes") { check_round_trips(testing::onnx::layer_cases()); }
TEST_CASE("every form gives its op's values at other sizes") { check_round_trips(testing::onnx::op_cases()); }

TEST_CASE("a model that reshapes with its batch size, exported at batch 1, runs at batch 2") {
    const auto function = [](const Tensor& x) { return contiguous(transpose(reshape(x, {x.size(0), 2, 3}), 0, 1)); };
    const Tensor x = randn({2, 6});
    CHECK(equal(io::OnnxModel(traced(function, randn({1, 6})))(x), function(x)));
}

TEST_CASE("sizes with quotients hold at every remainder") {
    const auto function = [](const Tensor& x) {
        const std::int64_t n = x.size(0);
        return cat({index_select(x, 0, arange((n - 5) / 4 + 1) * 4), narrow(x, 0, (n - 4) / 2, 4),
                    slice(x, 0, 0, n / 4 * 4), pad(x, {0, (8 - n % 8) % 8}), x / ((n + 7) / 8)});
    };
    for (const int example : {50, 100}) {
        io::OnnxModel model(traced(function, randn({example})));
        for (int n = 5; n < 130; ++n) CHECK(close(model(arange(n, DType::f32)), function(arange(n, DType::f32)), 1e-6));
    }
}

TEST_CASE("an op that returns its input at one size only is still a step") {
    const auto function = [](const Tensor& x) { return sum(reshape(x, {1, -1}), 1) * x; };
    const Tensor x = randn({4, 3});
    CHECK(close(io::OnnxModel(traced(function, randn({1, 3})))(x), function(x), 1e-6));
}

TEST_CASE("an export keeps paths, ties, buffers, names and notes, and leaves the model as it was") {
    nn::Sequential net{nn::Linear(3, 3), nn::BatchNorm1d(3), nn::Dropout(), nn::Linear(3, 3), nn::Linear(3, 3)};
    net.at<nn::Linear>("3").weight = net.at<nn::Linear>("0").weight;
    net.at<nn::Linear>("4").bias.set_value(net.at<nn::Linear>("3").bias);  // Equal, but not tied.
    const Generator before = default_generator();
    const io::OnnxGraph graph = io::trace_onnx(
        net, {Shape{2, 3}},
        {.input_names = {"x \"1\""}, .output_names = {"y"}, .graph_name = "net", .metadata = {{"née", "a\nb"}}});
    CHECK(net.is_training());
    CHECK(default_generator() == before);
    CHECK(net.state().at("1.num_batches_tracked").item() == 0);

    const io::OnnxGraph loaded = io::OnnxGraph::from_bytes(graph.to_bytes());
    CHECK(loaded.name == "net");
    CHECK(loaded.producer == "Spool");
    CHECK(loaded.metadata.at("née") == "a\nb");
    CHECK(loaded.inputs[0].name == "x \"1\"");
    CHECK(printed(loaded.outputs[0]) == "y: f32 [batch, 3]");
    const io::OnnxModel model(loaded);
    CHECK(model.parameters().names() == net.parameters().names());
    CHECK(model.buffers().names() == Names{"1.running_mean", "1.running_var"});
}

TEST_CASE("an op without a form exports as the ops that it calls, unless a kernel has a part in it") {
    const auto composed = [](const Tensor& x) {
        detail::Op op("composed", x);
        return op.result(sum(x, 0) * arange(3) + 1);
    };
    const auto with_kernel = [](const Tensor& x) {
        detail::Op op("with_kernel", x);
        return op.result(exp(x) + detail::copy_of(x));
    };
    const Tensor x = randn({5, 3});
    CHECK(close(io::OnnxModel(traced(composed, randn({2, 3})))(x), composed(x), 1e-6));
    CHECK(is_refused(with_kernel, {"with_kernel", "cannot follow"}));
    CHECK(is_refused([](const Tensor& in) { return in + uniform({3}, 1, 2); }, {"uniform"}));
}

TEST_CASE("nearest interpolation exports with its own choice of entries, and an imported Resize with its own") {
    const io::OnnxExportOptions any_length{.free_axes = {{"input", {{2, "length"}}}}};
    const auto line = [](std::int64_t length) { return reshape(arange(length, DType::f32), {1, 1, length}); };
    for (const auto mode : {InterpolateMode::nearest, InterpolateMode::nearest_exact}) {
        for (InterpolateOptions options : std::vector<InterpolateOptions>{{.scale_factor = 0.3},
                                                                          {.scale_factor = 0.7},
                                                                          {.scale_factor = 1.1},
                                                                          {.scale_factor = 41},
                                                                          {.size = 46}}) {
            options.mode = mode;
            const auto function = [&](const Tensor& x) { return interpolate(x, options); };
            io::OnnxModel model(traced(function, line(14), any_length));
            for (int length = 4; length < 50; ++length) CHECK(equal(model(line(length)), function(line(length))));
        }
    }
    io::OnnxGraph graph;
    graph.add_input("x", DType::f32, {1, 1, "length"});
    graph.add_initializer("scales", tensor({1.F, 1.F, 0.7F}));
    graph.add_node({"Resize", {"x", "", "scales"}, {"y"}});
    graph.outputs = {{"y"}};
    io::OnnxModel first(graph);
    io::OnnxModel second(io::trace_onnx(first, {line(14)}));
    for (int length = 4; length < 50; ++length) CHECK(equal(second(line(length)), first(line(length))));
}

TEST_CASE("f64 stays f64, or is written as f32") {
    nn::Linear layer(3, 2);
    layer.to(DType::f64);
    const Tensor x = sample({4, 3});
    CHECK(close(io::OnnxModel(io::trace_onnx(layer, {x}))(x), layer(x), 1e-14));
    const io::OnnxGraph narrow = io::trace_onnx(layer, {x}, {.f64_as_f32 = true});
    CHECK(narrow.inputs[0].type == io::OnnxType::f32);
    CHECK(narrow.initializers[0].tensor.type == io::OnnxType::f32);
    CHECK(close(io::OnnxModel(narrow)(x.to(DType::f32)), layer(x), 1e-6));
}

TEST_CASE("an imported model exports again, with its trained weights, names and free axes") {
    for (const auto& each : testing::onnx::layer_cases()) {
        if (each.name != "transformer" && each.name != "cnn" && each.name != "lstm") continue;
        INFO(each.name);
        io::OnnxModel model(each.trace(13));
        for (const auto& [name, weight] : model.parameters()) weight.set_value(weight * 0.9);
        const io::OnnxModel again(io::trace_onnx(model, {each.inputs(2, 4)[0]}));
        CHECK(printed(again.inputs()[0]) == printed(model.inputs()[0]));
        CHECK(again.parameters().names() == model.parameters().names());
        const Tensors inputs = each.inputs(3, 7);
        CHECK(close(again.run(inputs)[0], model.run(inputs)[0], 1e-5));
    }
}

TEST_CASE("what a graph cannot say is an error that names it") {
    CHECK(is_refused([](const Tensor& x) { return sum(x).item() > -1e9 ? x : -x; }, {"branch", "sum"}));
    CHECK(is_refused([](const Tensor& x) { return x / amax(x).item(); }, {"branch", "amax"}));
    CHECK(is_refused([](const Tensor& x) { return equal(x, x) ? x : -x; }, {"branch", "eq"}));
    CHECK(is_refused([](const Tensor& x) { return tensor(x.to_vector<float>()); }, {"reads the values of an input"}));
    CHECK(is_refused([](const Tensor& x) { return x.size(0) > 3 ? exp(x) : sin(x); }, {"batch = 4", "sin"}));
    CHECK(is_refused([](const Tensor& x) { return x.size(0) > 1 ? x - mean(x, 0) : x; }, {"[1, 3]", "branch"}));
    CHECK(is_refused([](const Tensor& x) { return x.size(0) > 10 ? x : -x; }, {"[12, 3]", "branch"}));
    CHECK(is_refused([](const Tensor& x) { return stack(unbind(x)); }, {"unbind", "free_axes"}));
    CHECK(is_refused([](const Tensor& x) { return matmul(x, x); }, {"batch", "matmul", "free_axes"}));
    CHECK(is_refused([](const Tensor& x) { return x * std::log(x.size(0)); }, {"mul", "no rule"}));
    CHECK(is_refused([](const Tensor& x) { return lgamma(x); }, {"lgamma", "no ONNX form"}));
    CHECK(is_refused([](const Tensor& x) { return masked_select(x, x > 0); }, {"masked_select"}));
    CHECK(is_refused([](const Tensor& x) { return x + randn({3}); }, {"randn"}));
    CHECK(is_refused([](const Tensor& x) { return x * dropout(ones({1}), 1e-9); }, {"dropout", "random"}));
    CHECK(is_refused([](const Tensor& x) { return raw_double("formless", x); }, {"formless", "register_onnx_form"}));
    CHECK(is_refused([](const Tensor& x) { return raw_double("tanh", x); }, {"export_onnx"}));
}

TEST_CASE("bad options are refused") {
    const auto refused = [](const io::OnnxExportOptions& options, const Names& words) {
        return fails_with([&] { traced([](const Tensor& x) { return einsum("ij->j", {x}); }, ones({2, 3}), options); },
                          words);
    };
    CHECK(refused({.opset = 10}, {"11 to 23"}));
    CHECK(refused({.opset = 11}, {"einsum", "opset 12"}));
    CHECK(refused({.output_names = {"a", "b"}}, {"2 output names"}));
    CHECK(refused({.free_axes = {{"x", {}}}}, {"\"x\"", "no input"}));
    CHECK(refused({.free_axes = {{"input", {{2, "n"}}}}}, {"axis 2"}));
    CHECK(refused({.free_axes = {{"input", {{0, "n"}, {1, "n"}}}}}, {"\"n\"", "2 and 3"}));
}

TEST_CASE("with its axes fixed, a loop over one exports") {
    const auto function = [](const Tensor& x) { return stack(unbind(x), 1); };
    const Tensor x = randn({3, 2});
    const io::OnnxGraph graph = traced(function, x, {.free_axes = {{"input", {}}}});
    CHECK(printed(graph.inputs[0]) == "input: f32 [3, 2]");
    CHECK(equal(io::OnnxModel(graph)(x), transpose(x)));
}

TEST_CASE("a custom op exports in standard operators, or in its own domain") {
    const Tensor x = randn({4, 3});
    io::register_onnx_form("twice", [](io::OnnxCall& c) { return Names{c.add("Add", {c.input(0), c.input(0)})}; });
    CHECK(equal(io::OnnxModel(traced([](const Tensor& in) { return raw_double("twice", -in); }, ones({2, 3})))(x),
                -2 * x));

    CHECK(is_refused([](const Tensor& in) { return raw_double("twice", in) * (mean(in).item() > 0 ? 1 : -1); },
                     {"branch"}));
    CHECK(is_refused(
        [](const Tensor& in) { return mean(in).item() > 0 ? raw_double("twice", in) : raw_double("twice", -in); },
        {"branch"}));

    io::register_onnx_form("wrong", [](io::OnnxCall& c) { return Names{c.add("Neg", {c.input(0)})}; });
    CHECK(is_refused([](const Tensor& in) { return raw_double("wrong", in); }, {"wrong form"}));

    io::register_onnx_form("scaled", [](io::OnnxCall& c) {
        return Names{c.add("Scale", {c.input(0)}, {{"by", std::get<std::int64_t>(c.attribute("by"))}}, "org.spool")};
    });
    const auto scaled = [](const Tensor& in) {
        const OpScope scope("scaled", in, attribute("by", 2));
        return raw_double("scaled", in);
    };
    const auto handler = [](const io::OnnxNode& node, In in) {
        return Tensors{in[0] * node.attribute<std::int64_t>("by")};
    };
    CHECK(equal(io::OnnxModel(traced(scaled, x), {.handlers = {{"org.spool::Scale", handler}}})(x), 2 * x));
    CHECK(fails_with([&] { traced(scaled, x, {.allow_custom_domains = false}); }, {"org.spool::Scale"}));
}

TEST_CASE("a size with a cap or a floor is refused, however short or long the example") {
    io::register_onnx_form("foreign",
                           [](io::OnnxCall& c) { return Names{c.add("Twice", {c.input(0)}, {}, "org.spool")}; });
    const auto last = [](const Tensor& x, std::int64_t count) {
        return slice(x, 0, std::max<std::int64_t>(x.size(0) - count, 0), x.size(0));
    };
    const Tensor positions = ones({300, 3});
    CHECK(is_refused([&](const Tensor& x) { return last(x, 32); }, {"slice", "floor"}));
    CHECK(is_refused([&](const Tensor& x) { return mean(last(x, 2000), 0); }, {"slice"}));
    CHECK(is_refused([&](const Tensor& x) { return raw_double("foreign", last(x, 32)); }, {"slice"}));
    CHECK(is_refused([&](const Tensor& x) { return last(x + narrow(positions, 0, 0, x.size(0)), 290); }, {"slice"}));
    CHECK(is_refused([](const Tensor& x) { return x / std::min<std::int64_t>(x.size(0), 100); }, {"div"}));
    CHECK(is_refused([](const Tensor& x) { return x.size(0) > 1000 ? -x : x; }, {"batch = 2048"}));
    CHECK_THROWS_AS(traced([](const Tensor& x) { return x / std::max<std::int64_t>(x.size(0), 8); }, ones({100})),
                    Error);

    const auto far = [&](const Tensor& x) { return last(x, 5000); };
    CHECK(fails_with([&] { traced(far, ones({3}), {.check_sizes = {{"batch", {6000}}}}); }, {"slice"}));
    CHECK(fails_with([&] { traced(far, ones({3}), {.check_sizes = {{"steps", {9}}}}); }, {"steps", "no free axis"}));
    const auto placed = [&](const Tensor& x) { return x + narrow(positions, 0, 0, x.size(0)); };
    CHECK(io::OnnxModel(traced(placed, ones({3, 3}), {.check_sizes = {{"batch", {1, 300}}}}))(positions).size(0) ==
          300);
    CHECK(fails_with([&] { traced(placed, ones({3, 3}), {.check_sizes = {{"batch", {301}}}}); }, {"batch = 301"}));
}

TEST_CASE("an exported atan2 keeps the signs of zeros and infinities") {
    const Tensor edges = tensor({0.0, -0.0, 1.0, -1.0, -3.0, infinity, -infinity, not_a_number});
    const auto angle = [](In in) { return Tensors{atan2(in[0], in[1])}; };
    const io::OnnxModel model(io::trace_onnx(angle, {sample({2}), sample({2})}));
    for (const double y : edges.data<double>()) {
        for (const double x : edges.data<double>()) {
            INFO(y, " and ", x);
            const double actual = model.run({tensor({y}), tensor({x})})[0].item();
            const double expected = std::atan2(y, x);
            CHECK((std::isnan(expected)
                       ? std::isnan(actual)
                       : std::abs(actual - expected) < 1e-12 && std::signbit(actual) == std::signbit(expected)));
        }
    }
}

TEST_CASE("a graph's weights are held once, on their way out and in" * doctest::skip(!can_cap_memory())) {
    const SingleThreaded alone;
    const Folder folder;
    io::OnnxGraph graph;
    graph.add_initializer("w", ones({24 << 20}));
    graph.add_node({"Neg", {"w"}, {"y"}});
    graph.add_output("y", DType::f32, {24 << 20});
    CHECK_FALSE(runs_out(8 << 20, [&] { graph.save(folder / "big"); }));
    CHECK_FALSE(runs_out(112 << 20, [&] { (void)io::OnnxGraph::load(folder / "big"); }));
    CHECK(runs_out(8 << 20, [&] { (void)graph.to_bytes(); }));
}

TEST_CASE("a branch on a custom op's own input is refused") {
    io::register_onnx_form("far", [](io::OnnxCall& c) { return Names{c.add("Twice", {c.input(0)}, {}, "org.spool")}; });
    const auto branching = [](double (*read)(const Tensor&), double limit) {
        return [=](const Tensor& x) { return read(x) < limit ? raw_double("far", x) : -raw_double("far", x); };
    };
    CHECK(is_refused(branching([](const Tensor& x) { return x.at({0, 0}); }, 1e30), {"branch"}));
    CHECK(is_refused(branching([](const Tensor& x) { return select(flatten(x), 0, 1).item(); }, 1e30), {"branch"}));
    CHECK(is_refused(branching([](const Tensor& x) { return x.to_vector<double>()[0]; }, 1000), {"branch"}));
    CHECK(is_refused(
        [](const Tensor& x) {
            const float first = x.data<float>()[0];
            return raw_double("far", x) * first;
        },
        {"branch"}));

    const auto one_by_one = [](const Tensor& x) {
        Tensor value = zeros_like(x);
        for (std::int64_t i = 0; i < x.size(0); ++i) value.set({i}, 2 * x.at({i}));
        return record({.name = "far"}, value, wrt(x, [](const Tensor& g) { return 2 * g; }));
    };
    CHECK(traced(one_by_one, randn({3})).nodes[0].op_type == "Twice");
}

TEST_CASE("an export may differ from its model where rounding tips a step over, and nowhere else") {
    const auto exported_as = [](const char* form, const UnaryFunction& value, const Tensor& example) {
        io::register_onnx_form("nearly",
                               [form](io::OnnxCall& call) { return std::vector{call.add(form, {call.input(0)})}; });
        const auto model = [&](In in) {
            return Tensors{
                record({.name = "nearly"}, value(in[0].detach()), wrt(in[0], [](const Tensor& g) { return g; }))};
        };
        return error_of([&] { io::trace_onnx(model, {example}, {.free_axes = {{"input", {}}}}); });
    };
    const Tensor x = reshape(arange(1000, DType::f32) / 500 + 0.5, {1, 1000});
    CHECK(exported_as("Floor", [](const Tensor& v) { return floor(v * (1 - 2e-7F)); }, x) == "");
    CHECK(exported_as("Identity", [](const Tensor& v) { return v + (arange(1000) == 7) * 0.002F; }, x) != "");
    CHECK(exported_as("Identity", [](const Tensor& v) { return v * 1.0005F; }, x) != "");
    // Each of these steps is half a percent, and all of them tip over.
    CHECK(exported_as("Floor", [](const Tensor& v) { return floor(v * (1 - 2e-7F)); }, 200 * ones({1, 1000})) != "");
}

TEST_CASE("a defined op exports by the form of its name, and never as a built-in op of that name") {
    const auto named = [](OpName name) {
        return define_op(
            {.name = name, .form = OpForm::elementwise}, [](const Tensor& x) { return -x; },
            [](const Tensor& g, const Tensor& /*x*/, const Tensor& /*out*/) { return -g; });
    };
    io::register_onnx_form("opposite",
                           [](io::OnnxCall& call) { return std::vector{call.add("Neg", {call.input(0)})}; });
    const Tensor x = randn({5, 3});
    CHECK(equal(io::OnnxModel(traced(named("opposite"), randn({2, 3})))(x), -x));
    CHECK(is_refused(named("relu"), {"relu", "no ONNX form"}));
}

TEST_CASE("an export may differ where its f32 leaves its range, and the model's wider arithmetic does not") {
    Tensor x = ones({1, 1000});
    set_slice(x, 1, 990, 994, tensor({1e30F, 1e30F, 1e-30F, 1e-30F}));
    CHECK_NOTHROW(
        io::trace_onnx([](In in) { return Tensors{cumprod(in[0], 1)}; }, {x}, {.free_axes = {{"input", {}}}}));
}
