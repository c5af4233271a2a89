// Chooses the recording that serves a call, checks it now and then, and puts its replay on the tape as one op.
#include <spool/ops/reductions.hpp>

#include "compile/plan.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t most_variants = 16;
constexpr int most_doubts = 2;

/// For each gradient, a bit for each seed that it depends on.
std::vector<std::uint64_t> seeds_behind(const Recording& recording) {
    std::vector<std::uint64_t> seeds_of(recording.values.size()), sources;
    if (!recording.obstacle.empty()) return sources;
    for (std::size_t k = 0; k < recording.seeded.size(); ++k) seeds_of[recording.backward.inputs[k]] = bit_for(k);
    for (const TracedStep& step : recording.backward.steps) {
        std::uint64_t seeds = 0;
        for (const Use& use : step.inputs) seeds |= use.value != 0 ? seeds_of[use.value] : 0;
        for (const ValueId id : step.outputs) seeds_of[id] = seeds;
    }
    for (const ValueId id : recording.backward.results) sources.push_back(seeds_of[id]);
    return sources;
}

/// A recording, and unless that met an obstacle, what a replay needs.
struct Variant {
    explicit Variant(Recording&& made) : recording(std::move(made)), matters(recording.values.size()) {
        if (recording.obstacle.empty()) plan.emplace(recording);
        for (const ValueId id : recording.backward.results) matters[id] = true;
        for (const Steps* const steps : {&recording.backward.steps, &recording.forward.steps}) {
            for (const TracedStep& step : *steps | std::views::reverse) pass_needs(step, matters);
        }
        recording.before.buffers.clear();
        recording.watch_captures();
    }

    Recording recording;
    std::optional<Plan> plan;
    std::vector<std::uint64_t> sources = seeds_behind(recording);
    std::vector<bool> matters;  ///< For each value, whether a gradient or a check depends on its elements.
    std::atomic<std::int64_t> uses = 1;
};

/// Its inputs are those that have a gradient, and its outputs the results that have a history.
class ReplayDerivative final : public BackwardOp {
public:
    ReplayDerivative(std::shared_ptr<Variant> variant, Tensors inputs, Plan::Memory saved, const Generator& before)
        : variant_(std::move(variant)), inputs_(std::move(inputs)), saved_(std::move(saved)), before_(before) {}

    void backward(BackwardContext& context) override {
        std::optional<Tensors> gradients = grad_enabled() || Watcher::at(0) ? std::nullopt : by_plan(context);
        if (!gradients) return by_ops(context);
        for (std::size_t i = 0; Tensor & gradient : *gradients) {
            gradient.defined() ? context.set_input_grad(i, std::move(gradient)) : context.set_no_input_grad(i);
            ++i;
        }
    }

private:
    /// A result that nothing used has a seed of zeros. Nothing, if that may have met an infinity.
    std::optional<Tensors> by_plan(BackwardContext& context) {
        const std::size_t count = variant_->recording.seeded.size();
        std::uint64_t given = 0, missing = 0;
        for (std::size_t k = 0; k < count; ++k) (context.has_output_grad(k) ? given : missing) |= bit_for(k);
        if ((given & missing) != 0 || saved_.empty()) return {};
        Tensors seeds;
        for (std::size_t k = 0; k < count; ++k) {
            const TracedValue& seed = variant_->recording.values[variant_->recording.backward.inputs[k]];
            seeds.push_back(context.has_output_grad(k) ? context.output_grad(k) : zeros(seed.shape, seed.dtype));
        }
        Plan::Memory memory = is_last_pass(context) ? std::exchange(saved_, {}) : saved_;
        std::uint64_t wanted = 0;
        for (std::size_t i = 0; i < variant_->sources.size(); ++i) wanted |= context.needs_grad(i) ? bit_for(i) : 0;
        Tensors gradients = variant_->plan->backward(memory, std::move(seeds), wanted);
        for (std::size_t i = 0; missing != 0 && i < gradients.size(); ++i) {
            const std::uint64_t sources = variant_->sources[i];
            if (sources != 0 && (sources & given) == 0) gradients[i] = {};
            if ((sources & missing) != 0 && gradients[i].defined() && any(isnan(gradients[i])).item<bool>()) return {};
        }
        return gradients;
    }

    /// For a pass that records or is traced: runs the forward steps again as ops, and goes back through those.
    void by_ops(BackwardContext& context) const {
        const Recording& recording = variant_->recording;
        Tensors inputs = inputs_, results, outputs, wanted;
        {
            const Replay replay({before_});
            const GradMode recorded(true);
            const Replace<bool> unwatched(observed, false);
            for (std::size_t i = 0; i < inputs.size(); ++i) {
                const auto& value = recording.kinds[i].value;
                if (value && !inputs[i].defined())
                    TensorAccess::array_ref(inputs[i]) = TensorAccess::array_ref(ones(value->first, value->second));
                const std::size_t twin = recording.twins[i];
                if (inputs[i].requires_grad())
                    TensorAccess::edge(inputs[i]) = TensorAccess::edge(twin == i ? alias(inputs[i]) : inputs[twin]);
            }
            results = recording.interpret(inputs);
        }
        for (const std::size_t k : recording.seeded) outputs.push_back(results[k]);
        for (const std::size_t i : recording.differentiated) wanted.push_back(inputs[i]);
        pull_back_through(context, outputs, wanted);
    }

    std::shared_ptr<Variant> variant_;
    Tensors inputs_;
    Plan::Memory saved_;
    Generator before_;
};

/// Throws, and has changed nothing but the generator, if a step rejects its values.
Tensors replay(const std::shared_ptr<Variant>& variant, Tensors inputs) {
    const Recording& recording = variant->recording;
    const Generator before = default_generator();
    Op op("compiled", inputs);
    Plan::Memory memory;
    Tensors results = variant->plan->forward(memory, inputs), outputs, sources;
    for (const std::size_t i : recording.differentiated) sources.push_back(inputs[i]);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!variant->matters[recording.forward.inputs[i]]) take_value(inputs[i]);
    }
    for (const std::size_t k : recording.seeded) outputs.push_back(std::move(results[k]));
    outputs = sources.empty()
                  ? op.results(std::move(outputs))
                  : record(op, std::move(outputs), sources,
                           std::make_unique<ReplayDerivative>(variant, std::move(inputs), std::move(memory), before));
    for (std::size_t k = 0; k < outputs.size(); ++k) results[recording.seeded[k]] = std::move(outputs[k]);
    for (const auto& slot : recording.written | std::views::reverse) {
        slot->value = std::move(results.back());
        results.pop_back();
    }
    return results;
}

}  // namespace

struct CompiledCalls::State {
    /// The latest comes first. A list never changes, so a call needs the lock only to take it.
    using Variants = std::vector<std::shared_ptr<Variant>>;

    template <class Change>
    auto locked(const Change& change) {
        const std::scoped_lock lock(lock_for(this));
        return change();
    }

    void replace(const std::shared_ptr<Variant>& old, const std::shared_ptr<Variant>& fresh) {
        const auto list = std::make_shared<Variants>(fresh ? 1 : 0, fresh);
        locked([&] {
            std::ranges::remove_copy(*variants, std::back_inserter(*list), old);
            list->resize(std::min(list->size(), most_variants));
            new_variants += fresh ? 1 : 0;
            return std::exchange(variants, list);  // Freeing tensors may take a lock too.
        });
    }

    /// The variant for a call, and its inputs.
    std::pair<std::shared_ptr<Variant>, Tensors> find(Tensors inputs) {
        const std::size_t arguments = inputs.size();
        for (const auto list = locked([&] { return variants; }); const auto& variant : *list) {
            if (variant->recording.is_stale()) {
                replace(variant, nullptr);
            } else if (inputs = variant->recording.inputs_of(std::move(inputs)); variant->recording.fits(inputs)) {
                return {variant, std::move(inputs)};
            }
            inputs.resize(arguments);
        }
        return {};
    }

    /// A function that keeps missing earns further recordings only slowly.
    bool may_record() {
        return locked([&] {
            const std::int64_t earned = variants->size() < most_variants ? report.replays / 16 : 0;
            return new_variants < std::int64_t{most_variants} + earned + (report.replays + report.plain_calls) / 1024;
        });
    }

    void count_plain_call(std::string_view obstacle) {
        locked([&] { ++report.plain_calls, report.obstacle = obstacle; });
    }

    /// Puts a new recording in the place of `old`. One that leaks serves only this call. After a few that differed or
    /// leaked for no known reason, the function runs plainly: until then, it may only have filled a cache.
    std::shared_ptr<Variant> adopt(const std::shared_ptr<Variant>& old, Recording&& made, bool is_unexplained) {
        const bool leaks = made.has_leaked();
        auto fresh = std::make_shared<Variant>(std::move(made));
        const bool gives_up = (is_unexplained || leaks) && locked([&] { return ++doubts > most_doubts; });
        if (gives_up) {
            fresh->recording.obstacle =
                leaks ? "the function keeps one of its tensors outside itself; return that instead"
                      : "a captured value changes from call to call; pass it as an argument";
        }
        replace(old, leaks && !gives_up ? nullptr : fresh);
        return fresh;
    }

    const CompileOptions options;
    CompileReport report{};
    std::int64_t new_variants = 0;
    int doubts = 0;
    std::shared_ptr<const Variants> variants = std::make_shared<Variants>();
};

CompiledCalls::CompiledCalls(const CompileOptions& options) : state_(std::make_shared<State>(State{options})) {}

CompileReport CompiledCalls::report() const {
    return state_->locked([&] { return state_->report; });
}

std::string CompiledCalls::program() const {
    const auto list = state_->locked([&] { return state_->variants; });
    return list->empty() || !list->front()->plan ? "" : list->front()->plan->listing();
}

Tensors CompiledCalls::call(const Body& body, const Tensors& arguments) const {
    State& state = *state_;
    const auto plainly = [&](std::string_view obstacle) { return state.count_plain_call(obstacle), body(arguments); };
    if (is_tracing() || TangentLevel::is_active() || find_watcher<SideEffects>())
        return plainly("a transform or recompute encloses the call; compile the function that calls those");
    auto [variant, inputs] = state.find(arguments);
    if (variant && !variant->recording.obstacle.empty()) return plainly(variant->recording.obstacle);
    const bool is_disturbed = variant && variant->recording.was_disturbed();
    if ((!variant || is_disturbed) && !state.may_record()) {
        if (variant) state.replace(variant, nullptr);
        return plainly(
            "shapes or captured tensors keep changing; pad to a few shapes, and pass what changes as an argument");
    }

    // The function also runs for an audit, which must see it. The result is a replay's all the same, so that it does
    // not depend on which call this is.
    const std::int64_t use = variant ? ++variant->uses : 1;
    if (!variant || is_disturbed || is_checked(state.options, use, true) || Watcher::at(0)) {
        state.locked([&] { ++state.report.recordings; });
        Tensors results;
        Recording fresh(body, arguments, results);
        const bool is_plain = !fresh.obstacle.empty();
        const bool differs = variant && (is_plain ? !fresh.met_error : !variant->recording.equals(fresh, inputs));
        if (differs && use > 2 && !is_disturbed) {
            fresh.before.put_back();
            state.replace(variant, nullptr);
            fail<GraphError>(
                "compile: a captured number, or something else that no replay can watch, has changed since call ",
                use / 2, ", so later results may be wrong; pass it as a tensor, or compile again after each change");
        }
        if (is_plain) {
            state.count_plain_call(fresh.obstacle);
            state.replace(variant, std::make_shared<Variant>(std::move(fresh)));
            return results;
        }
        results.clear();
        fresh.before.put_back();
        if (!variant || differs || fresh.has_leaked()) {
            variant = state.adopt(variant, std::move(fresh), differs && !is_disturbed);
            inputs = variant->recording.inputs_of(arguments);
        }
    }
    const Generator before = default_generator();
    try {
        Tensors results = replay(variant, std::move(inputs));
        state.locked([&] { ++state.report.replays; });
        return results;
    } catch (const Error& error) {  // The function may catch it, or get by where a loop gave up.
        default_generator() = before;
        return plainly(error.what());
    }
}

}  // namespace spool::detail
