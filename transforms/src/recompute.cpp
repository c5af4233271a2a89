#include <boost/container_hash/hash.hpp>
#include <spool/recompute.hpp>
#include <string_view>

#include "common.hpp"

namespace spool::detail {
namespace {

using Block = std::function<Tensors()>;

std::size_t hash_of(const Tensor& x) {
    const Tensor values = packed(x);
    return std::hash<std::string_view>()({raw<char>(values), static_cast<std::size_t>(values.nbytes())});
}

/// Values that an op read. Those that something else holds are kept, at no cost; of the others, only a hash is.
struct Reading {
    Tensor value;
    std::size_t hash = 0;

    [[nodiscard]] std::size_t digest() const { return value.defined() ? hash_of(value) : hash; }

    /// A write to a tensor that is shared makes another array, so the same array means the same values.
    bool operator==(const Reading& other) const {
        const bool same_array =
            value.defined() && TensorAccess::array_ref(value) == TensorAccess::array_ref(other.value);
        return same_array || digest() == other.digest();
    }
};

/// What tells one pass from another.
struct Fingerprint {
    Tensors boundary;
    std::vector<Reading> readings;
    std::size_t small_things = 0;  ///< A hash of the attributes, the small tensors, and the order of the readings.
    std::vector<std::size_t> output_hashes;
};

/// Notes all that the recorded ops take from anywhere but each other: leaves, constants and attributes.
class ReadingWatcher final : public SideEffects {
public:
    explicit ReadingWatcher(Fingerprint& print) : print_(print) {}

    void on_begin(const OpEvent& op) override {
        if (derivative_depth_ && op.depth > *derivative_depth_) return;
        derivative_depth_ = op.details.node ? std::optional(op.depth) : std::nullopt;
        if (derivative_depth_ || std::ranges::none_of(op.inputs, &Tensor::requires_grad)) return;
        for (const Tensor& input : op.inputs) {
            if (input.defined() && input.is_leaf()) note(input.nbytes() <= 64 ? hash_of(input) : place_of(input));
        }
        for (const OpAttribute& attribute : op.attributes)
            std::visit([this](const auto& value) { note(value); }, attribute.value);
    }

private:
    /// A long block reads many numbers, and each weight many times. So only a large array has a reading, and only one.
    std::size_t place_of(const Tensor& x) {
        const auto [place, is_new] = places_.try_emplace(&TensorAccess::array(x), places_.size());
        if (is_new) print_.readings.push_back({x.detach()});
        return place->second;
    }

    template <class T>
    void note(const T& value) {
        if constexpr (std::ranges::range<T>) {
            for (const auto element : value) note(element);
        } else if constexpr (!std::is_empty_v<T>) {
            boost::hash_combine(print_.small_things, std::bit_cast<std::array<std::uint8_t, sizeof value>>(value));
        }
    }

    Fingerprint& print_;
    std::map<const Array*, std::size_t> places_;
    std::optional<int> derivative_depth_;  // A derivative reads only what its op did, in ways that vary with the pass.
};

struct Pass {
    explicit Pass(const Block& block) {
        const GradMode recording(true);
        const std::uint64_t mark = mark_tape();
        const ReadingWatcher watcher(print);
        results = block();
        before = watcher.before();
        std::ranges::copy_if(results, std::back_inserter(differentiable), &Tensor::requires_grad);
        for (const Tensor& result : differentiable) print.output_hashes.push_back(hash_of(result));
        print.boundary = boundary_of(differentiable, mark);
    }

    Fingerprint print;
    SideState before;
    Tensors results;
    Tensors differentiable;
};

/// Its inputs are the boundary, and its outputs those results that have a history.
class Recomputation final : public BackwardOp {
public:
    Recomputation(Block block, SideState before, Fingerprint first)
        : block_(std::move(block)), before_(std::move(before)), first_(std::move(first)) {}

    void backward(BackwardContext& context) override { pull_back_through(context, replay(), first_.boundary); }

private:
    [[nodiscard]] Tensors replay() const {
        const Substitution substitution(substituted_);
        const Replay replaying(before_);
        const Replace<bool> as_before(nesting.differentiated, differentiated_);
        Pass pass(block_);
        const auto require = [](bool same, std::string_view difference) {
            if (same) return;
            fail<GraphError>("recompute: the replay ", difference,
                             "; an input, a captured value or the mode has changed since the first pass");
        };
        const auto edge_of = [](const Tensor& x) -> const Edge& { return TensorAccess::edge(x); };
        require(std::ranges::equal(pass.print.boundary, first_.boundary, {}, edge_of, edge_of),
                "reaches other tensors");
        require(pass.print.readings == first_.readings && pass.print.small_things == first_.small_things,
                "reads other values");
        require(pass.print.output_hashes == first_.output_hashes, "gives another result");
        return std::move(pass.differentiable);
    }

    Block block_;
    SideState before_;
    Fingerprint first_;
    SlotValues substituted_ = Substitution::in_force();
    bool differentiated_ = nesting.differentiated;
};

}  // namespace

Tensors recompute_call(Block block) {
    // Forward mode and `vmap` work on the block's own ops, and have no use for a replay.
    if (!grad_enabled() || is_tracing() || TangentLevel::is_active()) {
        // `compile` plans the replay itself. Nested blocks count as the outermost.
        const Replace<std::uint64_t> marked(
            traced_block, traced_block == 0 && grad_enabled() && is_tracing() ? mark_tape() : traced_block);
        Tensors results = block();
        for (Tensor& result : results) result = alias(std::move(result));
        return results;
    }
    Pass pass(block);
    if (pass.print.boundary.empty()) return std::move(pass.results);

    Tensors outputs = std::move(pass.differentiable);
    for (Tensor& output : outputs) output = output.detach();
    std::vector<Tensor*> places;
    for (Tensor& result : pass.results) {
        if (result.requires_grad()) places.push_back(&(result = Tensor()));
    }
    for (Reading& reading : pass.print.readings) {  // What only its reading keeps alive gives way to its hash.
        if (TensorAccess::array(reading.value).refs.is_one()) reading = {.value = {}, .hash = reading.digest()};
    }
    const Tensors boundary = pass.print.boundary;
    outputs = record({.name = "recompute", .order = Order::any}, std::move(outputs), boundary,
                     std::make_unique<Recomputation>(std::move(block), std::move(pass.before), std::move(pass.print)));
    for (std::size_t k = 0; k < places.size(); ++k) *places[k] = std::move(outputs[k]);
    return std::move(pass.results);
}

}  // namespace spool::detail
