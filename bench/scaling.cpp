// Shows in Markdown tables, on one thread, that the pools stay bounded when shapes change at every step, and that ten
// times the problem costs about ten times the time and memory. It fails if either is not so, or if the values of a
// matrix make `svd` three times as slow.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <functional>
#include <limits>
#include <memory>
#include <spool/spool.hpp>
#include <spool/vmap.hpp>

#include "resident.hpp"

namespace {

using namespace spool;
using Step = std::function<void()>;
using Tensors = std::vector<Tensor>;

constexpr double megabyte = 1e6;
/// The larger problem may leave a cache that holds the smaller one.
constexpr double most_time_ratio = 15;
constexpr double most_memory_ratio = 12;
/// A step's own blocks, and a cache of twice as many.
constexpr double most_pool_ratio = 3;
constexpr double most_spectrum_ratio = 3;

template <class... Layers>
std::shared_ptr<nn::Sequential> chain_of(Layers... layers) {
    return std::make_shared<nn::Sequential>(std::move(layers)...);
}

/// Takes one step of AdamW on each input that it is given.
auto trainer(const std::shared_ptr<nn::Sequential>& model) {
    return [model, optimizer = std::make_shared<optim::AdamW>(model->parameters())](const Tensor& x) {
        mean(square((*model)(x))).backward();
        optimizer->step();
        optimizer->zero_grad();
    };
}

Step training(const std::shared_ptr<nn::Sequential>& model, const Shape& input) {
    return std::bind_front(trainer(model), randn(input));
}

Step dense_batch(std::int64_t batch) {
    return training(chain_of(nn::Linear(128, 128), nn::ReLU(), nn::Linear(128, 10)), {batch, 128});
}

Step image_batch(std::int64_t batch) {
    return training(chain_of(nn::Conv2d(3, 32, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Conv2d(32, 64, 3)),
                    {batch, 3, 28, 28});
}

Step sequence(std::int64_t steps) { return training(chain_of(nn::LSTM(64, 128)), {steps, 32, 64}); }

Step wide(std::int64_t width) {
    return training(chain_of(nn::Linear(256, width), nn::ReLU(), nn::Linear(width, 256)), {64, 256});
}

Step deep(std::int64_t layers) {
    const auto model = chain_of();
    for (std::int64_t i = 0; i < layers; ++i) model->push_back(nn::Linear(16, 16));
    return training(model, {16, 16});
}

Tensor chain_of_ops(const Tensor& a, const Tensor& c, std::int64_t ops) {
    Tensor y = c;
    for (std::int64_t i = 0; i < ops / 3; ++i) y = sin(y * a + c);
    return y;
}

Step tape(std::int64_t ops) {
    return [ops, a = variable(scalar(0.9)), c = variable(scalar(0.1))] { chain_of_ops(a, c, ops).backward(); };
}

Step functional_tape(std::int64_t ops) {
    return [ops] {
        value_and_grad([ops](const Tensors& in) { return chain_of_ops(in[0], in[1], ops); },
                       {scalar(0.9), scalar(0.1)});
    };
}

/// Writes each entry of a tensor from the one before.
template <int width>
Step recurrence(std::int64_t steps) {
    return [steps, a = variable(scalar(0.9))] {
        Tensor y = ones({steps, width}, DType::f64);
        for (std::int64_t i = 1; i < steps; ++i) set_select(y, 0, i, a * select(y, 0, i - 1));
        sum(y).backward();
    };
}

Step columns(std::int64_t count) {
    return [count, x = variable(randn({8, count}))] {
        Tensor total = zeros({8});
        for (std::int64_t i = 0; i < count; ++i) total += square(select(transpose(x), 0, i));
        sum(total).backward();
    };
}

Step elements(std::int64_t count) {
    return [count, x = variable(randn({4, count / 4}))] {
        Tensor total = scalar(0.F);
        for (std::int64_t i = 0; i < count; ++i) total += square(select(select(x, 0, i % 4), 0, i / 4));
        total.backward();
    };
}

Tensor over_rows(const Tensors& rows) {
    Tensor h = zeros({64});
    for (const Tensor& row : rows) h = tanh(h + row);
    return slice(h, 0, 0, 4);
}

Tensor over_selected_rows(const Tensor& x) {
    Tensors rows;
    for (std::int64_t i = 0; i < x.size(0); ++i) rows.push_back(x[i]);
    return over_rows(rows);
}

Step jacobian_of_rows(std::int64_t count) {
    return [x = randn({count, 64})] { jacobian(over_selected_rows, x); };
}

Step jvp_of_rows(std::int64_t count) {
    return [x = randn({count, 64})] { jvp([](const Tensor& v) { return over_rows(unbind(v)); }, x, x); };
}

Step filled_rows(std::int64_t count) {
    const auto fill = [count](const Tensor& start) {
        Tensor rows = zeros({count, 16});
        for (std::int64_t i = 1; i < count; ++i) set_select(rows, 0, i, tanh(rows[i - 1] + start));
        return rows;
    };
    return [fill, x = randn({4, 16})] { vmap(fill, x); };
}

Step profiled_rows(std::int64_t count) {
    return [x = variable(randn({count, 64}))] {
        const Profiler profiler;
        sum(over_selected_rows(x)).backward();
    };
}

/// From eval mode, so that `fit` has every module's mode to set and to give back.
Step fit_modules(std::int64_t layers) {
    const auto model = chain_of();
    for (std::int64_t i = 0; i < layers; ++i) model->push_back(nn::Linear(2, 2));
    model->eval();
    return [model] {
        optim::SGD optimizer(model->parameters());
        spool::training::DataLoader loader({ones({4, 2})});
        spool::training::fit(*model, optimizer, loader, [&](const auto& batch) { return mean((*model)(batch[0])); },
                             {.validation = &loader});
    };
}

/// Each cell needs the whole table to tell its decimal mark.
Step csv_columns(std::int64_t columns) {
    std::string header;
    std::string row;
    for (std::int64_t i = 0; i < columns; ++i) {
        header += "c" + std::to_string(i) + ";";
        row += "1,234;";
    }
    return [text = header + "\n" + row + "\n" + row] {
        const io::Table table = io::parse_csv(text);
        for (const std::string& name : table.columns()) (void)table.numbers({*table.find(name)});
    };
}

Step erased_names(std::int64_t count) {
    NamedTensors named;
    for (std::int64_t i = 0; i < count; ++i) named.add(std::to_string(i), scalar(i));
    return [named] {
        NamedTensors rest = named;
        for (const auto& [name, value] : named) rest.erase(name);
    };
}

Step groups(std::int64_t count) {
    return [count] {
        ParameterRegistry parameters;
        for (std::int64_t i = 0; i < count; ++i) parameters.add(std::to_string(i), nn::Linear(2, 2).parameters());
        optim::SGD optimizer(parameters);
        for (std::int64_t i = 0; i < count; ++i) {
            const std::string name = std::to_string(i);
            optimizer.add_group({.name = name, .parameters = parameters.under(name)});
            optimizer.set_lr_multiplier(name, optimizer.settings(name + ".bias").lr);
        }
    };
}

/// What the pools have taken from the system, whether in use or cached.
double held_megabytes() {
    const MemoryStats stats = memory_stats();
    return static_cast<double>(stats.live_bytes + stats.cached_bytes) / megabyte;
}

struct Cost {
    double milliseconds = std::numeric_limits<double>::infinity();  ///< Of the fastest step.
    double megabytes = 0;
};

Cost cost_of(Step (*prepare)(std::int64_t), std::int64_t size) {
    release_cached_memory();
    const Step step = prepare(size);
    Cost cost;
    double spent = 0;
    for (int steps = 0; steps < 4 || spent < 400; ++steps) {
        const auto start = std::chrono::steady_clock::now();
        step();
        const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
        spent += taken.count();
        cost = {std::min(cost.milliseconds, taken.count()), std::max(cost.megabytes, held_megabytes())};
    }
    return cost;
}

bool print_tenfold() {
    struct Problem {
        const char* name;
        Step (*prepare)(std::int64_t);
        int size;
    };
    constexpr Problem problems[] = {{"batch, dense layers", dense_batch, 512},
                                    {"batch, convolutions", image_batch, 16},
                                    {"sequence length, LSTM", sequence, 32},
                                    {"parameters, by width", wide, 256},
                                    {"parameters, by depth", deep, 100},
                                    {"ops on the tape", tape, 3000},
                                    {"ops on a long tape", tape, 300'000},
                                    {"a recurrence in one vector", recurrence<1>, 10'000},
                                    {"a recurrence over rows", recurrence<64>, 1000},
                                    {"columns through a transpose", columns, 2000},
                                    {"elements through two selects", elements, 4000},
                                    {"`value_and_grad` of a long tape", functional_tape, 300'000},
                                    {"`jacobian` of a loop over rows", jacobian_of_rows, 400},
                                    {"`jvp` through `unbind`", jvp_of_rows, 400},
                                    {"`vmap` of a loop that fills rows", filled_rows, 400},
                                    {"a profiled loop over rows", profiled_rows, 400},
                                    {"modules in `fit`", fit_modules, 3000},
                                    {"columns of a CSV file", csv_columns, 3000},
                                    {"tensors erased by name", erased_names, 3000},
                                    {"groups of an optimizer", groups, 3000}};
    std::puts("| What grows | From | ms | ms at ten times | Ratio | MB | MB at ten times | Ratio |");
    std::puts("|---|--:|--:|--:|--:|--:|--:|--:|");
    bool linear = true;
    for (const auto& [name, prepare, size] : problems) {
        const Cost small = cost_of(prepare, size);
        const Cost large = cost_of(prepare, std::int64_t{10} * size);
        const double time = large.milliseconds / small.milliseconds;
        const double memory = large.megabytes / small.megabytes;
        std::printf("| %s | %d | %.2f | %.2f | %.1f | %.1f | %.1f | %.1f |\n", name, size, small.milliseconds,
                    large.milliseconds, time, small.megabytes, large.megabytes, memory);
        linear &= time <= most_time_ratio && memory <= most_memory_ratio;
    }
    return linear;
}

/// A sum reads bytes and broadcast views where they lie, so it takes next to no memory of its own.
bool print_sums() {
    std::puts("| Summed | Elements | ms | MB beside the input |\n|---|--:|--:|--:|");
    bool lean = true;
    const auto print_row = [&](const char* name, const Tensor& x) {
        release_cached_memory();
        const double before = held_megabytes();
        const auto start = std::chrono::steady_clock::now();
        const Tensor shares = sum(x, {0, 2}) / sum(x);
        const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
        const double added = held_megabytes() - before;
        std::printf("| %s | %.0f | %.2f | %.2f |\n", name, static_cast<double>(x.numel()), taken.count(), added);
        lean &= added * megabyte < static_cast<double>(x.numel()) / 10;
    };
    for (const int images : {100, 1000}) print_row("bytes", ones({images, 3, 65536}, DType::u8));
    for (const int images : {100, 1000})
        print_row("a broadcast view", broadcast_to(ones({3, 65536}), {images, 3, 65536}));
    return lean;
}

/// The time of `svd` for matrices whose values span many powers of ten, over that for a random one.
bool print_spectra() {
    constexpr std::int64_t size = 1000;
    const Tensor places = arange(size, DType::f64);
    const Tensor random = randn({size, size}, DType::f64);
    const Tensor basis = qr(random).q;
    const auto with_values = [&](const Tensor& values) { return matmul(basis * values, basis); };
    const auto seconds = [](const Tensor& a) {
        const std::clock_t start = std::clock();
        svd(a);
        return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    };
    const std::pair<const char*, Tensor> matrices[] = {
        {"random", random},
        {"graded over 3 powers of ten", with_values(pow(10.0, -3 * places / size))},
        {"graded over 16", with_values(pow(10.0, -16 * places / size))},
        {"of half the rank", with_values(places < size / 2)},
        {"Hilbert", 1 / (unsqueeze(places, 1) + places + 1)}};
    std::puts("| `svd` of 1,000 rows | Seconds, `f32` | Seconds, `f64` |\n|---|--:|--:|");
    bool even = true;
    const double usual[] = {seconds(random.to(DType::f32)), seconds(random)};
    for (const auto& [name, a] : matrices) {
        const double taken[] = {seconds(a.to(DType::f32)), seconds(a)};
        std::printf("| %s | %.2f | %.2f |\n", name, taken[0], taken[1]);
        even &= taken[0] < most_spectrum_ratio * usual[0] && taken[1] < most_spectrum_ratio * usual[1];
    }
    return even;
}

/// A Jacobian of 4 TB is refused before it has filled the memory.
bool print_refusal() {
    release_cached_memory();
    try {
        jacobian([](const Tensor& x) { return cumsum(x, 0); }, ones({1'000'000}));
    } catch (const MemoryError&) {
        std::printf("A Jacobian of 4 TB is refused with %.0f MB in the pools.\n", held_megabytes());
        return held_megabytes() < 500;
    }
    return false;
}

bool print_long_run() {
    const Step step = training(chain_of(nn::Linear(2, 8), nn::Tanh(), nn::Dropout(0.1), nn::Linear(8, 2)), {4, 2});
    const auto resident_after = [&](int steps) {
        for (int i = 0; i < steps; ++i) step();
        return workloads::peak_resident_bytes();
    };
    resident_after(0);  // The first reading loads the code that reads.
    const std::int64_t early = resident_after(1000);
    const std::int64_t growth = resident_after(1'000'000) - early;
    std::printf("A million steps add %.0f bytes to the peak resident memory.\n", static_cast<double>(growth));
    return growth < 1'000'000;
}

/// Each step has a batch size and a sequence length of its own.
bool print_changing_shapes() {
    constexpr std::int64_t longest = 128;
    const auto train = trainer(chain_of(nn::Linear(8, 64), nn::GRU(64, 32), nn::LayerNorm(32), nn::Linear(32, 8)));
    const auto print_row = [](int steps, double pools) {
        std::printf("| %d | %.1f | %.1f |\n", steps, pools,
                    static_cast<double>(workloads::peak_resident_bytes()) / megabyte);
    };
    std::puts("| Steps of random shape after the largest | Most MB in the pools | Peak resident MB |\n|--:|--:|--:|");
    train(randn({longest, longest, 8}));
    const double largest_step = held_megabytes();
    print_row(0, largest_step);
    double most = largest_step;
    for (int step = 1, next_row = 20; step <= 2000; ++step) {
        const Tensor sizes = randint(1, longest + 1, {2});
        train(randn({sizes.at<std::int64_t>({0}), sizes.at<std::int64_t>({1}), 8}));
        most = std::max(most, held_megabytes());
        if (step < next_row) continue;
        print_row(step, most);
        next_row *= 10;
    }
    return most <= most_pool_ratio * largest_step;
}

}  // namespace

int main() try {
    set_num_threads(1);
    manual_seed(1);
    // From the least memory to the most, since the peak never falls.
    const bool steady = print_long_run();
    std::puts("");
    const bool bounded = print_changing_shapes();
    std::puts("");
    const bool linear = print_tenfold();
    std::puts("");
    const bool lean = print_sums();
    std::puts("");
    const bool even = print_spectra();
    std::puts("");
    const bool refused = print_refusal();
    return steady && bounded && linear && lean && even && refused ? 0 : 1;
} catch (const Error& error) {
    std::fprintf(stderr, "spool_scaling: %s\n", error.what());
    return 2;
}
