// The thread's one tracer. It watches the ops, marks the tensors that they give, and shows both to each builder.

#include "program/builder.hpp"

namespace spool::detail {
namespace {

class Tracer;
constinit thread_local Tracer* this_threads = nullptr;

class Tracer final : Watcher {
public:
    Tracer() { this_threads = this; }
    ~Tracer() override { this_threads = nullptr; }

    Traced trace(const std::function<Tensors(const Tensors&)>& function, Tensors& inputs,
                 const std::vector<bool>& followed, const TraceOptions& options) {
        ProgramBuilder builder(marks_, options);
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (!followed[i]) continue;
            mark_anew(inputs[i], 0, 0);
            builder.add_input(inputs[i]);
        }
        for (const Tensor& slot : options.slots) builder.add_slot(slot);
        struct Leave {
            ~Leave() { builders.pop_back(); }
            Builders& builders;
        };
        builders_.push_back(&builder);
        const Leave leave{builders_};
        Tensors results = function(inputs);
        return {builder.finish(results), std::move(results)};
    }

    [[nodiscard]] ProgramBuilder& outermost() const { return *builders_.front(); }
    ValueId follow(Tensor& x) { return mark_anew(x, 0, 0), outermost().add_input(x); }

private:
    using Builders = boost::container::small_vector<ProgramBuilder*, 4>;

    /// Gives `x` a mark that no older value has. An array that others hold keeps its mark, and `x` becomes a view of
    /// it, unless its mark is from `first` up to `end`: then the op made it, and only its own derivative holds it too.
    void mark_anew(Tensor& x, std::uint32_t first, std::uint32_t end) {
        if (!x.defined()) return;
        Ref<Array>& array = TensorAccess::array_ref(x);
        const Mark old = array->mark;
        if (!array->refs.is_one() && !(marks_.owns(old) && old.number >= first && old.number < end)) {
            const Replace<bool> unwatched(observed, false);
            Tensor twin = view(x, x.shape(), x.strides());
            array = std::move(TensorAccess::array_ref(twin));
        }
        array->mark = marks_.take();
        for (ProgramBuilder* const builder : builders_) builder->pass_on(old, array->mark);
    }

    void on_open(OpEvent& op) override {
        first_marks_.resize(op.depth);
        first_marks_.push_back(marks_.count());
        for (ProgramBuilder* const builder : builders_) builder->open(op);
    }

    void on_parts(const OpEvent& op) override {
        for (ProgramBuilder* const builder : builders_) builder->look_inside(op);
    }

    /// Marks each of `tensors`, and adds it to the builders that want it.
    void add(const OpEvent& op, std::span<Tensor> tensors, const auto& wants,
             void (ProgramBuilder::*add_to)(const Tensor&)) {
        Builders takers;
        std::ranges::copy_if(builders_, std::back_inserter(takers), wants);
        if (takers.empty()) return;
        const std::uint32_t end = marks_.count();
        for (Tensor& x : tensors) {
            const bool is_taken = std::ranges::any_of(takers, [&](ProgramBuilder* each) { return each->has_value(x); });
            mark_anew(x, is_taken ? end : first_marks_[op.depth], end);
            for (ProgramBuilder* const builder : takers) (builder->*add_to)(x);
        }
    }

    void on_note(const OpEvent& op, Tensor& saved) override {
        add(op, {&saved, 1}, [&](ProgramBuilder* each) { return each->wants_notes(op); }, &ProgramBuilder::add_note);
    }

    void on_results(const OpEvent& op, std::span<Tensor> outputs, bool records) override {
        add(
            op, outputs, [&](ProgramBuilder* each) { return each->wants_outputs(op, outputs, records); },
            &ProgramBuilder::add_output);
    }

    void on_end(const OpEvent& op) override {
        for (ProgramBuilder* const builder : builders_) builder->close(op);
    }

    void on_failure(const OpEvent& op) noexcept override {
        for (ProgramBuilder* const builder : builders_) builder->fail(op);
    }

    void on_new_array(Array& array) override {
        for (ProgramBuilder* const builder : builders_) {
            if (!builder->hides()) continue;
            if (!array.mark) array.mark = marks_.take();
            builder->hide(array.mark);
        }
    }

    void on_access(const Array& array, Access access) override {
        for (ProgramBuilder* const builder : builders_) builder->access(array, access);
    }

    void on_tape_use(TapeUse use) override {
        if (use != TapeUse::hook && use != TapeUse::cell) return;
        for (ProgramBuilder* const builder : builders_)
            builder->obstruct(use == TapeUse::hook ? "a hook" : "a write to a gradient");
    }

    [[nodiscard]] bool keeps_inputs() const override { return false; }

    Marks marks_;
    Builders builders_;                      // Outermost first.
    PoolVector<std::uint32_t> first_marks_;  // Of each open op, by depth.
};

}  // namespace

Traced trace(const std::function<Tensors(const Tensors&)>& function, Tensors inputs, const std::vector<bool>& followed,
             const TraceOptions& options) {
    if (this_threads) return this_threads->trace(function, inputs, followed, options);
    return Tracer().trace(function, inputs, followed, options);
}

bool is_tracing() { return this_threads != nullptr; }
ValueId follow(Tensor& x) { return this_threads->follow(x); }
bool is_followed(const Tensor& x) { return this_threads->outermost().knows(x); }
const Program& program_so_far() { return this_threads->outermost().program(); }

}  // namespace spool::detail
