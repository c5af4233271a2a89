// Wrong results of the second release, in three suites. Each case stands for a kind of fault: mend the kind.
#include <doctest/doctest.h>
#include <unistd.h>

#include <Eigen/Dense>
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>
#include <limits>
#include <set>
#include <spool/distributions.hpp>
#include <spool/eigen.hpp>
#include <spool/onnx.hpp>
#include <spool/scalars.hpp>
#include <spool/spool.hpp>
#include <spool/vmap.hpp>

using namespace spool;
using namespace spool::distributions;
using scalars::Real;

namespace {

/// Holds if `check` is true, or if the library refuses by throwing.
template <class Check>
bool right_or_refused(Check check) {
    try {
        return check();
    } catch (const Error&) {
        return true;
    }
}

/// False for NaN.
bool near(const Tensor& got, const Tensor& want, double tolerance = 1e-7) {
    return got.shape() == want.shape() && all(abs(got.to(DType::f64) - want) <= tolerance).item<bool>();
}

Tensor symmetric(const Tensor& a) { return (a + transpose(a)) / 2; }
Tensor slope(const UnaryFunction& function, const Tensor& at) { return value_and_grad(function, at).grad; }

/// By rows.
Eigen::MatrixX<Real> square_matrix(const std::vector<Real>& x, int size) {
    Eigen::MatrixX<Real> matrix(size, size);
    for (int i = 0; i < size * size; ++i) matrix(i / size, i % size) = x[i];
    return matrix;
}

/// The steps of one tag as TensorBoard's Python reader keeps them: a `SessionLog` takes back its step and all later
/// ones.
std::vector<std::uint64_t> shown_steps(const std::filesystem::path& folder, const std::string& tag) {
    std::vector<std::uint64_t> steps;
    for (const auto& path : std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
        std::ifstream file(path, std::ios::binary);
        const std::string bytes(std::istreambuf_iterator<char>(file), {});
        for (std::size_t record = 0; record < bytes.size();) {
            std::uint64_t length = 0, step = 0;
            std::memcpy(&length, &bytes[record], 8);
            std::size_t at = record + 12;
            const auto varint = [&] {
                std::uint64_t value = 0;
                for (int shift = 0;; shift += 7) {
                    const auto byte = static_cast<unsigned char>(bytes[at++]);
                    value |= std::uint64_t{byte & 127U} << shift;
                    if (byte < 128) return value;
                }
            };
            while (at < record + 12 + length) {
                const std::uint64_t key = varint(), value = key % 8 == 1 ? 8 : varint();
                if (key / 8 == 2) step = value;
                if (key / 8 == 5 && bytes.substr(at, value).find(tag) != std::string::npos) steps.push_back(step);
                if (key / 8 == 7) std::erase_if(steps, [&](std::uint64_t earlier) { return earlier >= step; });
                if (key % 8 != 0) at += value;
            }
            record += length + 16;
        }
    }
    return steps;
}

/// Trains three epochs of four batches, dies in batch `fatal`, resumes, and gives the steps that are shown for `tag`.
std::vector<std::uint64_t> steps_after_crash(int fatal, int checkpoint_every, const std::string& tag) {
    struct Crash {};
    const auto folder = std::filesystem::temp_directory_path() / ("spool-curves-" + std::to_string(getpid()));
    std::filesystem::remove_all(folder);
    for (const int dies_at : {fatal, -1}) {
        manual_seed(0);
        nn::Linear net(2, 1);
        optim::SGD optimizer(net.parameters(), {.lr = 0.01});
        training::DataLoader batches({rand({8, 2})}, {.batch_size = 2});
        training::SummaryWriter writer(folder / "events");
        int seen = 0;
        const auto loss = [&](const training::Batch& batch) {
            if (++seen == dies_at) throw Crash();
            return mean(square(net(batch[0])));
        };
        try {
            training::fit(net, optimizer, batches, loss,
                          {.epochs = 3,
                           .checkpoint = folder / "run.safetensors",
                           .resume = true,
                           .checkpoint_every = checkpoint_every,
                           .summary = &writer});
        } catch (const Crash&) {
        }
    }
    const std::vector<std::uint64_t> steps = shown_steps(folder / "events", tag);
    std::filesystem::remove_all(folder);
    return steps;
}

const std::vector<std::uint64_t> twelve_steps{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

Tensor loop(const UnaryFunction& f, const Tensor& batch) {
    std::vector<Tensor> results;
    for (const Tensor& sample : unbind(batch)) results.push_back(f(sample));
    return stack(results);
}

void check_close(const Tensor& got, const Tensor& right) {
    CHECK_MESSAGE(allclose(got, right), "got ", flatten(got), "\nright ", flatten(right));
}
void check_vmap(const UnaryFunction& f, const Tensor& batch) { check_close(vmap(f, batch), loop(f, batch)); }
void check_right_or_refused(const std::function<Tensor()>& compute, const Tensor& right) {
    CHECK(right_or_refused([&] { return allclose(compute(), right); }));
}

/// How many times more bytes a loop of 1,000 steps allocates than one of 100.
double growth(const std::function<void(std::int64_t)>& f) {
    const auto bytes = [&](std::int64_t steps) {
        const std::int64_t before = memory_stats().allocated_bytes;
        f(steps);
        return static_cast<double>(memory_stats().allocated_bytes - before);
    };
    return bytes(1000) / bytes(100);
}

Tensor over_rows(const Tensor& x) {
    Tensor h = zeros({64});
    for (std::int64_t t = 0; t < x.size(0); ++t) h = tanh(h + x[t]);
    return slice(h, 0, 0, 2);
}

const Tensor x3 = tensor({1.0, 2.0, 3.0});

Tensor hilbert(std::int64_t n) { return 1 / (unsqueeze(arange(n, DType::f64), 1) + arange(n, DType::f64) + 1); }

nn::Sequential adapted(double alpha) {
    manual_seed(0);
    nn::Sequential net{nn::Linear(4, 4)};
    nn::add_lora(net, {.rank = 2, .alpha = alpha});
    return net;
}

}  // namespace

TEST_SUITE_BEGIN("values");

TEST_CASE("more rows do not cost a least-squares fit its intercept") {
    const Tensor day = arange(4000).to(DType::f32);  // Every number here is exact in f32.
    const LstsqResult fit = lstsq(stack({ones({4000}), day}, 1), 500 + 2 * day);
    CHECK(fit.rank.item() == 2);
    CHECK(near(fit.solution, tensor({500.0, 2.0}), 1e-2));
}

TEST_CASE("a function of a matrix never gets a wrong gradient where eigenvalues repeat") {
    const Tensor weights = tensor({1.0, 2.0, 0.0, 2.0, -1.0, 3.0, 0.0, 3.0, 1.0}, {3, 3});
    const auto weighted_root = [&](const Tensor& a) {
        const auto [values, vectors] = eigh(symmetric(a));
        return sum(matmul(vectors * sqrt(values), transpose(vectors)) * weights);
    };
    // The matrix is 4 on `line` and 1 on `plane`, and each block is divided by the sum of its two roots.
    const Tensor line = ones({3, 3}, DType::f64) / 3, plane = eye(3, DType::f64) - line;
    const auto block = [&](const Tensor& left, const Tensor& right) { return matmul(matmul(left, weights), right); };
    const Tensor want = block(line, line) / 4 + (block(line, plane) + block(plane, line)) / 3 + block(plane, plane) / 2;
    CHECK(right_or_refused([&] { return near(slope(weighted_root, 4 * line + plane), want); }));
}

TEST_CASE("an eigenvector has a gradient when only the other eigenvalues repeat") {
    const auto tilt = [](const Tensor& spread) {
        const Tensor normal = select(eigh(symmetric(spread)).eigenvectors, 1, 0);
        return square(dot(normal, tensor({1.0, 2.0, 3.0})));
    };
    CHECK(near(slope(tilt, diag_embed(tensor({4.0, 4.0, 1.0}))),
               tensor({0.0, 0.0, -1.0, 0.0, 0.0, -2.0, -1.0, -2.0, 0.0}, {3, 3})));
}

TEST_CASE("equal singular values give the right gradient or an error, not NaN") {
    const auto rebuilt_norm = [](const Tensor& a) {
        const auto [u, s, vh] = svd(a);
        return vector_norm(matmul(u * s, vh));
    };
    const Tensor at = diag_embed(tensor({2.0, 2.0, 1.0}));
    CHECK(right_or_refused([&] { return near(slope(rebuilt_norm, at), at / 3); }));
}

TEST_CASE("a second derivative of repeated eigenvalues is right or an error") {
    const auto log_volume = [](const Tensor& a) { return sum(log(eigvalsh(symmetric(a)))); };
    const Tensor direction = tensor({1.0, 2.0, 2.0, 3.0}, {2, 2});
    CHECK(right_or_refused([&] { return near(hvp(log_volume, 2 * eye(2, DType::f64), direction), -direction / 4); }));
}

TEST_CASE("a zero singular value does not spoil the gradient of another value's vector") {
    const auto alignment = [](const Tensor& a) {
        return square(dot(select(svd(a, {.full_matrices = false}).u, 1, 0), tensor({1.0, 2.0, 3.0})));
    };
    // The values are 3 and 0. The vector is the first column over its length.
    CHECK(near(slope(alignment, tensor({1.0, 0.0, 2.0, 0.0, 2.0, 0.0}, {3, 2})),
               tensor({-44.0, 0.0, -88.0, 0.0, 110.0, 0.0}, {3, 2}) / 81));
}

TEST_CASE("the lowest finite logit masks a class in the gradient of an entropy") {
    const auto bonus = [](const Tensor& logits) { return 4 * Categorical::from_logits(logits).entropy(); };
    const double p = 1 / (1 + std::exp(1.0)), want = 4 * p * (1 - p);
    CHECK(
        near(slope(bonus, tensor({0.F, 1.F, std::numeric_limits<float>::lowest()})), tensor({want, -want, 0.0}), 1e-5));
}

TEST_CASE("a quantized NaN lies within its type") {
    io::OnnxGraph graph;
    graph.add_input("x", DType::f32, {2});
    graph.add_initializer("scale", scalar(0.5F));
    graph.initializers.push_back({"zero", io::OnnxTensor(scalar(0), io::OnnxType::i8)});
    graph.add_node({"QuantizeLinear", {"x", "scale", "zero"}, {"y"}});
    graph.outputs.push_back({"y", io::OnnxType::i8});
    io::OnnxModel model(graph);
    REQUIRE(model(tensor({-1.F, 1.F})).at({0}) == -2);
    CHECK(right_or_refused([&] {
        const Tensor y = model(tensor({std::numeric_limits<float>::quiet_NaN(), 1.F}));
        return y.at({0}) >= -128 && y.at({0}) <= 127 && y.at({1}) == 2;
    }));
}

TEST_CASE("a run that resumes after a crash shows each batch once") {
    CHECK(steps_after_crash(8, 0, "batch/loss") == twelve_steps);
}

TEST_CASE("a loss refuses a column against a row, which would compare all pairs") {
    CHECK_THROWS_AS(mse_loss(zeros({5, 1}), zeros({5})), ShapeError);
    CHECK(mse_loss(zeros({5, 2}), ones({2})).item() == 1);  // One target for all rows is still fine.
}

TEST_CASE("converting a model to f32 keeps the digits of a standardized timestamp") {
    const Tensor times = unsqueeze(1.7e9 + 37 + arange(100).to(DType::f64), 1);
    nn::Standardize layer(1);
    layer.fit(times);
    const Tensor before = layer(times).to(DType::f64);
    layer.to(DType::f32);
    CHECK(near(layer(times), before, 1e-4));
}

TEST_CASE("a date is no evidence of a decimal point") {
    const auto second = [] { return io::parse_csv("Monat;Umsatz\n01.2024;1.214\n03.2024;983\n").numbers({"Umsatz"}); };
    CHECK(right_or_refused([&] { return second().at({0, 0}) == 1214; }));
}

TEST_CASE("a header one cell short, as R writes it, is still the header") {
    const std::string text = "\"colour\"\t\"size\"\n\"a\"\t\"red\"\t\"big\"\n\"b\"\t\"blue\"\t\"small\"\n";
    CHECK(right_or_refused([&] { return io::parse_csv(text).rows() == 2; }));
}

TEST_CASE("an export that is wrong in one column of a hundred is refused") {
    io::register_onnx_form("spike",
                           [](io::OnnxCall& call) { return std::vector{call.add("Identity", {call.input(0)})}; });
    const auto spiked = [](const std::vector<Tensor>& in) {
        return std::vector{record({.name = "spike"}, in[0].detach() + (arange(100) == 0) * 1000.F,
                                  wrt(in[0], [](const Tensor& g) { return g; }))};
    };
    CHECK_THROWS_AS(io::trace_onnx(spiked, {randn({2, 100})}), Error);
}

TEST_CASE("freezing an imported layer by its path reaches a matrix that the exporter left unnamed") {
    io::OnnxGraph graph;
    graph.add_input("x", DType::f32, {1, 2});
    graph.add_initializer("onnx::MatMul_7", ones({2, 2}));
    graph.add_initializer("encoder.dense.bias", ones({2}));
    graph.add_node(
        {.op_type = "MatMul", .inputs = {"x", "onnx::MatMul_7"}, .outputs = {"h"}, .name = "/encoder/dense/MatMul"});
    graph.add_node(
        {.op_type = "Add", .inputs = {"encoder.dense.bias", "h"}, .outputs = {"y"}, .name = "/encoder/dense/Add"});
    graph.outputs.push_back({"y", io::OnnxType::f32});
    io::OnnxModel model(graph);
    CHECK(right_or_refused([&] {
        model.parameters().under("encoder").freeze();
        return model.parameters().trainable_names().empty();
    }));
}

TEST_CASE("lstsq leaves a residual of rounding size") {
    const Tensor a = hilbert(10), b = sum(a, 1);
    CHECK(amax(abs(matmul(a, lstsq(a, b).solution) - b)).item() < 1e-13);
}

TEST_CASE("a flipped bit in a checkpoint is a FileError") {
    nn::Linear net(4, 4);
    io::Bytes bytes = training::to_checkpoint({.model = &net, .generator = nullptr});
    bytes.back() ^= std::byte{0x40};
    CHECK_THROWS_AS(training::from_checkpoint(bytes, {.model = &net, .generator = nullptr}), FileError);
}

TEST_CASE("a checkpoint with another LoRA alpha is restored, refused or reported") {
    nn::Sequential saved = adapted(32), resumed = adapted(8);
    nn::init::normal(saved.parameters().at("0.lora_B.weight"));
    std::vector<std::string> changes;
    try {
        training::from_checkpoint(training::to_checkpoint({.model = &saved}),
                                  {.model = &resumed, .changed_options = &changes});
    } catch (const Error&) {
        return;
    }
    if (changes.empty()) check_close(resumed(ones({1, 4})), saved(ones({1, 4})));
}

TEST_CASE("merge_lora of a head leaves its tied embedding alone") {
    nn::Sequential net{nn::Embedding(4, 4), nn::Linear(4, 4)};
    auto& head = net.at<nn::Linear>("1");
    head.weight = net.at<nn::Embedding>("0").weight;
    nn::add_lora(net);
    nn::init::normal(head.lora.b);
    const Tensor table = net.state().at("0.weight");
    nn::merge_lora(head);
    check_close(net.state().at("0.weight"), table);
}

TEST_CASE("prefetching loses no sample of a reader that also draws") {
    int next = 0;
    const auto read = [&](const Tensor&) { return training::Batch{next++ + 0 * rand({1})}; };
    training::DataLoader loader(training::Dataset(4, read), {.prefetch = 2});
    CHECK((*loader.begin())[0].item() == 0);
}

TEST_CASE("a load that makes a weight infinite is an error, as such a save is") {
    nn::Linear net(1, 1, {.bias = false});
    CHECK_THROWS_AS(net.load_state({{"weight", tensor({1e300}, {1, 1})}}), Error);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("transforms");

TEST_CASE("vmap refuses a class that a loop refuses, wherever it stands in the batch") {
    const auto score = [](const Tensor& label) {
        return Categorical::from_logits(tensor({0.0, 1.0, 5.0, 9.0}, {2, 2})).log_prob(label);
    };
    REQUIRE_THROWS_AS(score(scalar(-1)), Error);
    CHECK_THROWS_AS(vmap(score, tensor({0, -1})), Error);
}

TEST_CASE("vmap over no samples keeps the history") {
    const Tensor rows = variable(zeros({0, 3}));
    CHECK(vmap([](const Tensor& row) { return cat({row, row}); }, rows).requires_grad());
}

TEST_CASE("vmap over no samples does not fail on a sample that it made up") {
    const Tensor table = zeros({0});
    CHECK(vmap([&](const Tensor& place) { return table[place]; }, zeros({0}, DType::i64)).shape() == Shape{0});
}

TEST_CASE("vmap of a Jacobian through cross_entropy uses each sample's label") {
    check_vmap(
        [](const Tensor& label) {
            return jacobian([&](const Tensor& x) { return cross_entropy(x, label) * ones({2}); }, x3);
        },
        tensor({0, 2}));
}

TEST_CASE("vmap of a gradient wraps a later sample's negative index") {
    check_vmap([](const Tensor& i) { return slope([&](const Tensor& x) { return square(x[i]); }, x3); },
               tensor({0, -1}));
}

TEST_CASE("vmap refuses a later sample's index that is out of range") {
    nn::Embedding table(3, 1);
    const auto loss = [&](const std::vector<Tensor>& batch) { return sum(table(batch[0])); };
    CHECK_THROWS_AS(nn::per_sample_gradients(table, loss, {tensor({0, 99})}), Error);
    CHECK_THROWS_AS(vmap([](const Tensor& i) { return scatter_reduce(x3, 0, i, 9); }, tensor({{0}, {99}})), Error);
}

TEST_CASE("vmap of a derivative of clip_norm takes each sample's branch") {
    const auto clip = [](const Tensor& x) { return clip_norm(x, 1); };
    const Tensor points = tensor({{0.1, 0.2}, {3.0, 4.0}});
    check_vmap([&](const Tensor& x) { return jacobian(clip, x); }, points);
    check_vmap([&](const Tensor& x) { return jvp(clip, x, ones_like(x)); }, points);
}

TEST_CASE("work on another thread is transformed, or refused") {
    const auto f = [](const Tensor& x) { return std::async(std::launch::async, [&] { return x * x; }).get(); };
    check_right_or_refused([&] { return vmap(f, x3); }, x3 * x3);
    check_right_or_refused([&] { return jvp(f, x3, ones_like(x3)); }, 2 * x3);
}

TEST_CASE("an error that is caught inside vmap does not choose the branch of all samples") {
    const auto with_jitter = [](const Tensor& a) {
        try {
            return cholesky(a);
        } catch (const Error&) {
            return cholesky(a + 1);
        }
    };
    const Tensor matrices = tensor({0.0, 4.0}, {2, 1, 1});
    check_right_or_refused([&] { return vmap(with_jitter, matrices); }, loop(with_jitter, matrices));
}

TEST_CASE("a forward Jacobian goes through repeat") {
    const auto f = [](const Tensor& x) { return repeat(x, {2}) * repeat(x, {2}); };
    check_close(jacobian(f, x3, {.mode = JacobianMode::forward}), jacobian(f, x3));
}

TEST_CASE("jacobian of a loop over rows takes linear memory") {
    CHECK(growth([](std::int64_t n) { jacobian(over_rows, randn({n, 64})); }) < 20);
}

TEST_CASE("vmap of a loop that fills rows takes linear memory") {
    CHECK(growth([](std::int64_t n) {
              const auto fill = [n](const Tensor& x) {
                  Tensor rows = zeros({n, 64});
                  for (std::int64_t t = 0; t < n; ++t) set_select(rows, 0, t, x);
                  return rows;
              };
              vmap(fill, randn({2, 64}));
          }) < 20);
}

TEST_CASE("accumulate_grad inside vmap sees all samples, or is refused") {
    const Tensor w = variable(scalar(0.0));
    check_right_or_refused([&] { return vmap([&](const Tensor& x) { return w.accumulate_grad(x), x; }, x3), w.grad(); },
                           scalar(6.0));
}

TEST_CASE("an observer does not change what a backward pass costs") {
    const Observer idle;
    CHECK(growth([](std::int64_t n) { sum(over_rows(variable(randn({n, 64})))).backward(); }) < 20);
}

TEST_CASE("a custom op is not taken for the built-in one of its name") {
    const auto capped = [](const std::vector<Tensor>& in) {
        return std::vector{
            record({.name = "relu"}, clamp(in[0].detach(), 0, 6), wrt(in[0], [](const Tensor& g) { return g; }))};
    };
    CHECK(right_or_refused(
        [&] { return io::OnnxModel(io::trace_onnx(capped, {randn({2, 1})}))(full({1, 1}, 10.F)).item() == 6; }));
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("numbers");

TEST_CASE("the gradient of Eigen's determinant is the cofactors, also at a singular matrix") {
    const auto volume = [](const std::vector<Real>& x) { return square_matrix(x, 2).determinant(); };
    CHECK(right_or_refused([&] {
        return near(tensor(scalars::value_and_grad(volume, {0, 2, 0, 5}).grad), tensor({5.0, 0.0, -2.0, 0.0}));
    }));
}

TEST_CASE("Eigen's singular value solver gives the right gradient at a symmetric matrix with no zeros") {
    const auto total = [](const std::vector<Real>& x) {
        const Eigen::VectorX<Real> b = Eigen::Vector2d(1, 2).cast<Real>();
        return square_matrix(x, 2).jacobiSvd(Eigen::ComputeFullU | Eigen::ComputeFullV).solve(b).sum();
    };
    // Minus the product of the adjoint, [0.4, 0.2], and the solution, [0.2, 0.6].
    CHECK(right_or_refused([&] {
        return near(tensor(scalars::value_and_grad(total, {2, 1, 1, 3}).grad), tensor({-0.08, -0.24, -0.04, -0.12}));
    }));
}

TEST_CASE("the gradient of a solve by Eigen's QR at the identity") {
    const auto f = [](const std::vector<Real>& x) {
        const Eigen::MatrixX<Real> a{{1, 0}, {x[0], 1}};
        return Eigen::VectorX<Real>(a.householderQr().solve(Eigen::VectorX<Real>::Ones(2)))[1];
    };
    check_right_or_refused([&] { return tensor(scalars::value_and_grad(f, {0}).grad); }, tensor({-1.0}));
}

TEST_CASE("the gradient through Eigen's sparseView at a zero") {
    const auto f = [](const std::vector<Real>& x) {
        const Eigen::SparseMatrix<Real> a = Eigen::MatrixX<Real>{{1, x[0]}}.sparseView();
        return a.sum();
    };
    CHECK(scalars::value_and_grad(f, {0}).grad[0] == 1);
}

TEST_CASE("complex pow and sqrt on the axes") {
    using Complex = std::complex<Real>;
    const auto power = [](const std::vector<Real>& x) { return pow(Complex(x[0], x[1]), Real(2)).imag(); };
    const auto root = [](const std::vector<Real>& x) { return sqrt(Complex(x[0], x[1])).real(); };
    CHECK(scalars::value_and_grad(power, {2, 0}).grad[1] == doctest::Approx(4));
    CHECK(scalars::value_and_grad(root, {0, 2}).grad[0] == doctest::Approx(0.25));
}

TEST_SUITE_END();
