#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::optim;
using doctest::Approx;

namespace {

ParameterRegistry one(const Parameter& w) {
    ParameterRegistry parameters;
    parameters.add("w", w);
    return parameters;
}

/// Twelve steps as in data/make_torch_values.py, with a new optimizer that takes the state over halfway.
template <class Kind, class Options>
void check_steps(const std::string& name, const Options& options) {
    static const NamedTensors expected = io::load_safetensors("data/torch_values.safetensors").under("optimizer");
    INFO(name);
    on_each_instruction_set([&] {
        for (const DType dtype : {DType::f64, DType::f32}) {
            const Parameter w(linspace(-2, 2.5, 19, dtype));
            NamedTensors state = Kind(one(w), options).state();
            for (int half = 0; half < 2; ++half) {
                Kind optimizer(one(w), options);
                optimizer.load_state(state);
                for (int step = 0; step < 6; ++step) optimizer.step([&] { return sum(square(w) + sin(w)); });
                state = optimizer.state();
            }
            CHECK(close(w, expected.at(name), dtype == DType::f64 ? 1e-13 : 1e-5));
        }
    });
}

struct SignMomentum : Optimizer {
    explicit SignMomentum(const ParameterRegistry& parameters)
        : Optimizer(parameters, {.kind = "SignMomentum", .lr = 0.5, .state = {"momentum"}}) {}

    Tensor update(Update& u) override {
        if (u.name == "last" && u.step == 2) throw Error("no");
        u.state[0] = 0.9 * u.state[0] + u.grad;
        return u.value - u.lr * sign(u.state[0]);
    }
};

}  // namespace

TEST_CASE("each optimizer takes PyTorch's steps") {
    check_steps<SGD>("sgd", SGDOptions{.lr = 0.1});
    check_steps<SGD>("sgd_momentum", SGDOptions{.lr = 0.05, .momentum = 0.9, .dampening = 0.2, .weight_decay = 0.1});
    check_steps<SGD>("sgd_nesterov", SGDOptions{.lr = 0.01, .momentum = 0.8, .nesterov = true, .maximize = true});
    check_steps<Adam>("adam", AdamOptions{});
    check_steps<Adam>("adam_amsgrad",
                      AdamOptions{.lr = 0.3, .betas = {0.8, 0.5}, .eps = 1e-3, .weight_decay = 0.1, .amsgrad = true});
    check_steps<AdamW>("adamw", AdamWOptions{});
    check_steps<AdamW>("adamw_amsgrad",
                       AdamWOptions{.lr = 0.1, .weight_decay = 0.3, .amsgrad = true, .maximize = true});
    check_steps<RMSprop>("rmsprop", RMSpropOptions{});
    check_steps<RMSprop>("rmsprop_centered",
                         RMSpropOptions{.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.7, .centered = true});
    check_steps<Adagrad>("adagrad", AdagradOptions{});
    check_steps<Adagrad>(
        "adagrad_decay",
        AdagradOptions{.lr = 0.2, .lr_decay = 0.1, .weight_decay = 0.1, .initial_accumulator_value = 0.5});
    check_steps<LBFGS>("lbfgs_plain", LBFGSOptions{.lr = 0.2, .max_iter = 1, .history_size = 3, .line_search_fn = ""});
}

TEST_CASE("AdamW's kernel agrees with plain ops at awkward sizes, on any thread count") {
    for (const std::int64_t size : {1, 17, 70'001}) {
        const Tensor start = randn({size});
        const Tensor g = randn({size});
        const auto stepped = [&] {
            const Parameter w(start);
            w.set_grad(strided(g));
            AdamW(one(w), {.lr = 0.1}).step();
            return w.value();
        };
        on_each_instruction_set([&] { CHECK(close(stepped(), start * 0.999 - 0.1 * g / (abs(g) + 1e-8), 1e-6)); });
        check_reproducible(stepped);
    }
}

TEST_CASE("L-BFGS finds the floor of Rosenbrock's valley, and keeps the weights if the loss throws") {
    const Parameter w(tensor({-1.2, 1.0}));
    int calls = 0;
    const auto loss = [&] {
        if (++calls == 5) throw Error("no");
        return 100 * square(select(w, 0, 1) - square(select(w, 0, 0))) + square(1 - select(w, 0, 0));
    };
    LBFGS optimizer(one(w), {.max_iter = 100, .tolerance_change = 1e-16});
    CHECK_THROWS_AS(optimizer.step(loss), Error);
    CHECK(equal(w, tensor({-1.2, 1.0})));
    CHECK(optimizer.step(loss).item() == Approx(24.2));
    CHECK(close(w, ones({2}), 1e-6));
}

TEST_CASE("a parameter given twice takes one step, and a frozen one no decay") {
    const Parameter w(ones({1}));
    const Parameter frozen(ones({1}));
    ParameterRegistry parameters = one(w);
    parameters.add("again", w);
    parameters.add("frozen", frozen);
    AdamW optimizer(parameters, {.lr = 0.1, .weight_decay = 1});
    (w * frozen).backward();
    frozen.freeze();
    optimizer.step();
    CHECK(w.value().item() == Approx(0.8));
    CHECK(frozen.value().item() == 1);
}

TEST_CASE("after 2,000 zero gradients Adam holds no denormal, and the caller's mode is unchanged") {
    const Parameter w(ones({20}));
    Adam optimizer(one(w));
    for (int step = 0; step <= 2000; ++step) {
        w.set_grad(full({20}, step == 0 ? 1 : 0));
        optimizer.step();
    }
    for (const auto& [name, value] : optimizer.state().under("state")) {
        for (const float v : value.to_vector<float>()) CHECK(std::fpclassify(v) != FP_SUBNORMAL);
    }
    volatile float tiny = 1e-38F;
    CHECK(std::fpclassify(tiny / 100) == FP_SUBNORMAL);
}

TEST_CASE("the first group that holds a parameter sets its rate, decay and switch") {
    nn::Sequential net{nn::Linear(1, 1), nn::Linear(1, 1)};
    const ParameterRegistry all = net.parameters();
    all.from_flat(ones({4}));
    SGD optimizer(all, {.lr = 0.5, .weight_decay = 1});
    optimizer.add_group(
        {.name = "biases", .parameters = all.matching("*.bias"), .lr_multiplier = 0.5, .weight_decay = 0});
    optimizer.add_group({.name = "first", .parameters = all.under("0"), .requires_grad = false});
    CHECK(optimizer.settings("0.bias").group == "biases");
    CHECK(optimizer.settings("1.weight").group == "");
    CHECK(optimizer.groups()[1].parameters.names() == std::vector<std::string>{"0.weight"});
    optimizer.step([&] { return sum(joined(all.values())); });
    CHECK(all.to_flat().to_vector<float>() == std::vector{1.F, 0.75F, 0.F, 0.75F});
    CHECK_THROWS_AS(optimizer.add_group({.name = "first", .parameters = all}), Error);
    CHECK_THROWS_AS(optimizer.add_group({.name = "other", .parameters = one(Parameter(ones({1})))}), Error);
}

TEST_CASE("a user's optimizer steps all or nothing") {
    ParameterRegistry parameters = one(Parameter(zeros({1})));
    parameters.add("last", Parameter(zeros({1})));
    SignMomentum optimizer(parameters);
    optimizer.step([&] { return sum(joined(parameters.values())); });
    const io::Bytes state = io::to_safetensors(optimizer.state());
    CHECK_THROWS_AS(optimizer.step(), Error);
    CHECK(parameters.to_flat().to_vector<float>() == std::vector{-0.5F, -0.5F});
    CHECK(io::to_safetensors(optimizer.state()) == state);
}

TEST_CASE("an optimizer refuses bad options, foreign state and an abandoned slot") {
    nn::Linear a(2, 2);
    nn::Linear b(2, 2);
    CHECK(fails_with([&] { Adam(a.parameters(), {.lr = -1}); }, {"Adam", "lr"}));
    CHECK(fails_with([&] { Adam(a.parameters(), {.betas = {1, 0.9}}); }, {"beta"}));
    CHECK(fails_with([&] { SGD(a.parameters(), {.nesterov = true}); }, {"momentum"}));
    SGD optimizer(a.parameters());
    CHECK(fails_with([&] { optimizer.load_state(Adam(a.parameters()).state()); }, {"SGD", "Adam"}));
    a.weight = b.weight;
    CHECK(fails_with([&] { optimizer.step(); }, {"weight"}));
}

TEST_CASE("each schedule gives PyTorch's rates") {
    const NamedTensors expected = io::load_safetensors("data/torch_values.safetensors").under("schedule");
    const std::map<std::string, Schedule> schedules{
        {"step", step_schedule(3, 0.5)},
        {"exponential", exponential_schedule(0.9)},
        {"linear", linear_schedule(8)},
        {"cosine", cosine_schedule(20, 0.01)},
        {"one_cycle", one_cycle_schedule(20)},
        {"plateau", plateau_schedule({.factor = 0.5, .patience = 1, .cooldown = 2, .min_lr = 0.05})}};
    for (const auto& named : schedules) {
        SGD optimizer(one(Parameter(ones({1}))), {.lr = 0.5});
        optimizer.set_schedule(named.second);
        std::vector<double> rates;
        for (int step = 0; step < 19; ++step) {
            rates.push_back(optimizer.lr());
            optimizer.step();
            optimizer.report(std::max(5 - step, 1));
        }
        CHECK_MESSAGE(close(tensor(rates), expected.at(named.first), 1e-12), named.first);
    }
    const Schedule warm = warmup_schedule(4, [](std::int64_t step) { return 1.0 / static_cast<double>(step + 1); });
    CHECK(warm.rate(0, 2) > 0);
    CHECK(warm.rate(2, 2) - warm.rate(1, 2) == Approx(warm.rate(1, 2) - warm.rate(0, 2)));
    CHECK(warm.rate(4, 2) == 2);
    CHECK(warm.rate(5, 2) == 1);
}

TEST_CASE("a moving average follows the weights, and swaps in and out") {
    const Parameter w(zeros({1}));
    MovingAverage average(one(w), 0.75);
    w.set_value(full({1}, 8));
    average.update();
    average.update();
    average.swap();
    CHECK(w.value().item() == 3.5);
    average.swap();
    CHECK(w.value().item() == 8);
}

TEST_CASE("L-BFGS makes no more evaluations than it may") {
    for (const char* search : {"strong_wolfe", ""}) {
        for (int most = 1; most <= 25; ++most) {
            const Parameter w(tensor({-1.2, 1.0}));
            int calls = 0;
            const auto max_eval = most == 25 ? std::nullopt : std::optional<std::int64_t>(most);
            LBFGS(one(w), {.max_eval = max_eval, .line_search_fn = search}).step([&] {
                ++calls;
                return 100 * square(select(w, 0, 1) - square(select(w, 0, 0))) + square(1 - select(w, 0, 0));
            });
            CHECK(calls <= most);
        }
    }
}

TEST_CASE("a group's multiplier leaves a schedule's floor as it is") {
    for (const Schedule& schedule : {cosine_schedule(2, 0.01), plateau_schedule({.patience = 0, .min_lr = 0.01})}) {
        const Parameter slow(zeros({1}));
        const Parameter still(zeros({1}));
        SGD optimizer({slow, still}, {.lr = 1});
        optimizer.add_group({.name = "slow", .parameters = {slow}, .lr_multiplier = 0.1});
        optimizer.add_group({.name = "still", .parameters = {still}, .lr_multiplier = 0});
        optimizer.set_schedule(schedule);
        CHECK(optimizer.settings("0").lr == Approx(0.1));
        for (int step = 0; step < 5; ++step) {
            optimizer.step();
            optimizer.report(1);
        }
        optimizer.step([&] { return sum(slow + still); });
        CHECK(slow.item() == Approx(-0.01));
        CHECK(still.item() == 0);
    }
}

TEST_CASE("a huge but finite gradient leaves the state finite, and the step of the usual size") {
    const auto check = [](auto make) {
        for (const Tensor& huge : {full({3}, 1e30), full({3}, 1e300, DType::f64)}) {
            const Parameter w(zeros_like(huge));
            auto optimizer = make(one(w));
            for (int step = 0; step < 6; ++step) {
                w.set_grad(huge);
                optimizer.step();
                for (const auto& [name, value] : optimizer.state()) CHECK(all(isfinite(value)).template item<bool>());
            }
            CHECK(all(logical_and(w<0, w> - 1)).item<bool>());
            w.set_grad(huge * infinity);
            optimizer.step();
            CHECK(all(isnan(w)).item<bool>());
        }
    };
    check([](const ParameterRegistry& parameters) { return Adam(parameters); });
    check([](const ParameterRegistry& parameters) { return RMSprop(parameters); });
    check([](const ParameterRegistry& parameters) { return Adagrad(parameters); });
}

TEST_CASE("a group's settings change between steps, and are saved") {
    const Parameter head(scalar(1.0)), body(scalar(1.0));
    const auto build = [&] {
        SGD made({head, body}, {.lr = 0.1});
        made.add_group({.name = "head", .parameters = {head}});
        return made;
    };
    const auto loss = [&] { return head + body; };
    SGD optimizer = build();
    optimizer.set_lr_multiplier("head", 2);
    optimizer.set_weight_decay("head", 0.5);
    optimizer.step(loss);
    CHECK(head.item() == Approx(1 - 0.2 * 1.5));
    CHECK(body.item() == Approx(0.9));

    SGD resumed = build();
    resumed.load_state(optimizer.state());
    resumed.step(loss);
    const double twice = 0.7 - 0.2 * (1 + 0.5 * 0.7);
    CHECK(head.item() == Approx(twice));

    resumed.set_requires_grad("head", false);
    resumed.step(loss);
    CHECK(head.item() == Approx(twice));
    CHECK(body.item() == Approx(0.7));
    resumed.set_requires_grad("head", true);
    CHECK(head.trainable());
    CHECK(fails_with([&] { resumed.set_lr_multiplier("tail", 1); }, {"no group", "tail"}));
    CHECK(fails_with([&] { resumed.set_weight_decay("head", -1); }, {"weight_decay"}));
}
