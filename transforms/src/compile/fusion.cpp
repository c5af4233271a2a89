// Goes through the steps once. A view only changes where its readers look. A step with a form joins the open loop that
// has its lanes, and any other becomes a kernel. A loop stays open until something needs its results in memory.
#include <list>
#include <set>
#include <spool/detail/gemm.hpp>

#include "compile/plan.hpp"

namespace spool::detail {
namespace {

/// Before a loop is closed, those of so many further steps that need no other go first.
constexpr std::size_t lookahead = 64;
/// From this size on, memory counts for more than fusion.
constexpr std::int64_t large = 1 << 16;
constexpr std::int64_t most_bound_elements = 8192;

/// The strides of storage that has one cell after the other.
Strides cell_by_cell(const Shape& shape, std::int64_t lane_rank) {
    Shape turned = shape;
    std::ranges::rotate(turned, turned.begin() + lane_rank);
    Strides strides = row_major_strides(turned);
    std::ranges::rotate(strides, strides.end() - lane_rank);
    return strides;
}

class Fuser {
public:
    Fuser(PoolVector<TracedValue>& values, const Recording::Phase& forward, const Recording::Phase& backward)
        : values_(values),
          locations_(values.size()),
          roots_(values.size()),
          forms_(values, locations_, forward.steps, backward.steps) {
        for (ValueId id = 1; id < values.size(); ++id) {
            if (values[id].constant.defined()) put_in_memory(id);
        }
        for (const Recording::Phase* const phase : {&forward, &backward}) {
            for (const ValueId id : phase->results) ++roots_[id].uses;
            for (const TracedStep& step : phase->steps) {
                for (const Use& use : step.inputs) ++roots_[use.value].uses;
                if (step.definition->effects.overwrites) roots_[step.inputs[0].value].is_overwritten = true;
            }
        }
    }

    /// `kinds` are those of the forward phase's inputs. The backward phase has none.
    Plan::Phase run(const Recording::Phase& phase, std::span<const InputKind> kinds, bool may_stop) {
        may_stop_ = may_stop;
        copies_.clear();
        std::vector<ValueId> inputs = phase.inputs;
        for (const ValueId id : phase.inputs) put_in_memory(id);
        for (std::size_t i = 0; i < kinds.size(); ++i) {
            const ValueId id = phase.inputs[i];
            if (kinds[i].strides.empty()) continue;
            locations_[id].layout.strides = kinds[i].strides;
            inputs[i] = roots_[id].array = new_array({span_of(values_[id].shape, kinds[i].strides)}, values_[id].dtype);
        }
        std::vector<Rule> rules;
        for (const TracedStep& step : phase.steps) rules.push_back(generates_ ? rule_for(step, values_) : Rule());
        std::vector<bool> done(rules.size());
        const auto is_known = [&](const Use& use) { return use.value == 0 || locations_[use.value].root != 0; };
        for (std::size_t i = 0; i < done.size(); ++i) {
            while (LoopBuilder* const loop = done[i] ? nullptr : place(phase.steps[i], rules[i]).value_or(nullptr)) {
                const std::size_t own_steps = loop->steps.size();
                for (std::size_t j = i + 1; j < std::min(done.size(), i + lookahead); ++j) {
                    if (!done[j] && std::ranges::all_of(phase.steps[j].inputs, is_known))
                        done[j] = !place(phase.steps[j], rules[j], loop);
                }
                for (const std::size_t kept = best_length(*loop, own_steps); loop->steps.size() > kept;
                     take_back(*loop))
                    done[loop->steps.back() - phase.steps.data()] = false;
                close(*loop);
            }
        }
        while (!open_.empty()) close(open_.front());
        Action results;
        for (const ValueId id : phase.results) results.inputs.push_back(reading_of(id));
        actions_.push_back(std::move(results));
        return {inputs, std::exchange(actions_, {})};
    }

private:
    /// A value that is no view.
    struct Root {
        LoopBuilder* loop = nullptr;  ///< The open one that computes it.
        ValueId array = 0;            ///< Or else the value whose storage it lies in, and where.
        std::int64_t offset = 0;
        int uses = 0;  ///< By the steps to come, also through views.
        bool is_overwritten = false, has_views = false;
    };

    void put_in_memory(ValueId id) {
        if (id == 0) return;
        locations_[id] = {id, Layout::dense(values_[id].shape)};
        roots_[id].array = id;
        roots_[id].loop = nullptr;
    }

    ValueId new_array(const Shape& shape, DType dtype) {
        const auto id = static_cast<ValueId>(values_.size());
        values_.push_back({.shape = shape, .dtype = dtype});
        locations_.emplace_back();
        roots_.emplace_back();
        put_in_memory(id);
        return id;
    }

    [[nodiscard]] Reading reading_of(ValueId id) const {
        return id != 0 ? reading_of(locations_[id], values_[id].dtype) : Reading();
    }
    [[nodiscard]] Reading reading_of(Location at, DType dtype) const {
        const Root& root = roots_[at.root];
        const TracedValue& array = values_[root.array];
        const bool is_whole = at.layout.shape == array.shape && at.layout.is_contiguous() && at.layout.offset == 0;
        at.layout.offset += root.offset;
        if (array.constant.defined())
            return {.constant = (is_whole ? array.constant : view(packed(array.constant), at.layout)).to(dtype)};
        return {.place = root.array, .layout = is_whole ? std::nullopt : std::optional(at.layout), .dtype = dtype};
    }

    /// Nothing if the step has its place now. Otherwise the loop that must be closed first, or null for a step that
    /// must wait, because it is of no use to the loop that is `closing`.
    std::optional<LoopBuilder*> place(const TracedStep& step, const Rule& rule, const LoopBuilder* closing = nullptr) {
        if (is_view(step) && fold(step)) return {};
        const std::optional<Form> form = generates_ ? forms_.of(step, rule) : std::nullopt;
        if (closing && (!form || (form->lane_rank > 0 && form->of_lanes(form->domain) != closing->lanes)))
            return nullptr;
        if (form) return join(step, *form);
        for (const Use& use : step.inputs) {
            if (LoopBuilder* const loop = roots_[locations_[use.value].root].loop) return loop;
        }
        for (LoopBuilder& loop : open_) {
            if (loop.lanes.numel() >= large && !step.outputs.empty() && values_[step.outputs[0]].shape.numel() >= large)
                return &loop;
        }
        for (const Use& use : step.inputs) --roots_[locations_[use.value].root].uses;
        add_kernel(step);
        return std::nullopt;
    }

    void add_kernel(const TracedStep& step) {
        Action action{
            .outputs = {step.outputs.begin(), step.outputs.end()}, .step = step, .description = std::string(step.name)};
        if (!bind_product(action)) {
            for (const Use& use : step.inputs) action.inputs.push_back(reading_of(use.value));
        }
        for (const ValueId id : step.outputs) {
            put_in_memory(id);
            action.description += id != 0 ? text(" ", values_[id].shape) : "";
        }
        actions_.push_back(std::move(action));
    }

    /// A small product of two matrices takes less time than its op does, so the action calls the kernel itself.
    bool bind_product(Action& action) {
        const auto factors = forms_.factors_of(action.step);
        if (!factors) return false;
        auto [a, b] = *factors;
        const TracedValue output = values_[action.outputs[0]];
        const Location added = locations_[action.step.inputs.size() > 2 ? action.step.inputs[2].value : 0];
        const auto fits = [&](const Location& at) {
            return at.root == 0 ||
                   (values_[roots_[at.root].array].dtype == output.dtype && at.layout.shape.numel() > 0);
        };
        if (!is_floating(output.dtype) || output.shape.numel() > most_bound_elements || !fits(a) || !fits(b) ||
            !fits(added) || b.layout.shape.rank() != 2 || (a.layout.shape.rank() != 2 && !a.layout.is_contiguous()) ||
            !added.layout.is_contiguous())
            return false;
        const std::int64_t n = b.layout.shape[0], k = b.layout.shape[1], m = output.shape.numel() / n;
        if (a.layout.shape.rank() != 2) a.layout.strides = {k, 1};
        // The kernel would turn it at each call.
        if (b.layout.strides[0] != 1 && n >= 8 && m > 1 && n * k <= most_bound_elements && products_of_[b.root]++ > 0) {
            b = {copy_of({b.root, {{k, n}, {b.layout.strides[1], b.layout.strides[0]}, b.layout.offset}}, output.dtype),
                 {{n, k}, {1, n}}};
        }
        std::array<std::int64_t, 3> offsets{};
        for (const Location& at : {a, b, added}) {
            if (at.root == 0) continue;
            offsets[action.inputs.size()] = roots_[at.root].offset + at.layout.offset;
            action.inputs.push_back(array_of(roots_[at.root].array));
        }
        const bool has_bias = added.root != 0 && action.step.definition == &linear_layer_op;
        const bool adds = added.root != 0 && !has_bias;
        if (adds && added.root != a.root && added.root != b.root) action.spendable = {roots_[added.root].array};
        visit_float(output.dtype, [&, p = a.layout.strides, q = b.layout.strides]<class T>(T) {
            action.on_arrays = [=, a_row = p[0], a_column = p[1], b_row = q[1], b_column = q[0]](void* const* arrays) {
                const auto input = [&](int i) { return static_cast<const T*>(arrays[i]) + offsets[i]; };
                T* const out = static_cast<T*>(arrays[has_bias || adds ? 3 : 2]);
                if (adds && input(2) != out) std::copy_n(input(2), m * n, out);
                gemm<T>(m, n, k, {input(0), a_row, a_column}, {input(1), b_row, b_column}, {out, n},
                        {has_bias ? input(2) : nullptr, adds});
            };
        });
        return true;
    }

    /// For an action that takes the whole of an array.
    Reading array_of(ValueId id) {
        Tensor& constant = values_[id].constant;
        return constant.defined() ? Reading{.constant = constant = packed(constant)} : Reading{.place = id};
    }

    /// A dense array with those elements, which the actions of one phase share.
    ValueId copy_of(const Location& at, DType dtype) {
        ValueId& copy = copies_[text(at.root, at.layout.shape, at.layout.strides, at.layout.offset, dtype)];
        if (copy != 0) return copy;
        const Reading input = reading_of(at, dtype);
        copy = new_array(at.layout.shape, dtype);
        if (input.constant.defined()) {
            values_[copy].constant = packed(input.constant);
            return copy;
        }
        actions_.push_back({.outputs = {copy},
                            .inputs = {input},
                            .step = {.definition = &clone_op, .outputs = {copy}},
                            .description = text("copy ", at.layout.shape)});
        return copy;
    }

    /// Learns the outputs' layouts by trying the op on storage that is never read.
    bool fold(const TracedStep& step) {
        const Location from = locations_[step.inputs[0].value];
        const TracedValue& root = values_[from.root];
        // The op itself copies a part where a view of it would keep a later write from being in place.
        if (from.layout.shape.numel() == 0 ||
            (roots_[from.root].is_overwritten && step.definition != &reshape_op && root.shape.numel() > 64))
            return false;
        const Replace<bool> unwatched(observed, false);
        const Tensor storage =
            allocate({span_of(from.layout.shape, from.layout.strides) + from.layout.offset}, root.dtype);
        OpEvent call;
        call.inputs = {view(storage, from.layout)};
        const Tensors parts = run_step(step, call);
        if (!std::ranges::all_of(parts, [&](const Tensor& part) { return part.shares_storage_with(storage); }))
            return false;
        for (std::size_t k = 0; k < parts.size(); ++k) {
            const std::int64_t bytes = raw<std::byte>(parts[k]) - raw<std::byte>(storage);
            locations_[step.outputs[k]] = {
                from.root,
                {parts[k].shape(), parts[k].strides(), bytes / static_cast<std::int64_t>(size_of(root.dtype))}};
            roots_[from.root].uses += roots_[step.outputs[k]].uses;
        }
        --roots_[from.root].uses;
        roots_[from.root].has_views = true;
        return true;
    }

    std::optional<LoopBuilder*> join(const TracedStep& step, const Form& form) {
        const Shape lanes = form.of_lanes(form.domain);
        auto loop = std::ranges::find_if(
            open_, [&](const LoopBuilder& each) { return each.dtype == form.dtype && each.lanes == lanes; });
        if (loop != open_.end() && loop->is_full()) return &*loop;
        const auto is_whole_cells = [&](std::int64_t count) { return count % lanes.numel() == 0; };
        for (const Source& source : form.sources) {
            for (const Location& box : source.boxes) {
                const auto& [root, layout] = box;
                LoopBuilder* const maker = roots_[root].loop;
                // Within a loop, a lane sees only its own numbers.
                if (maker &&
                    !(loop != open_.end() && maker == &*loop && maker->made[root].kept == lanes &&
                      form.of_lanes(layout.shape) == lanes &&
                      form.of_lanes(layout.strides) == row_major_strides(lanes) && is_whole_cells(layout.offset) &&
                      std::ranges::all_of(offsets_in({form.of_cells(layout.shape), form.of_cells(layout.strides)}),
                                          is_whole_cells)))
                    return maker;
            }
        }
        if (loop == open_.end()) loop = open_.emplace(loop, form.dtype, lanes);
        std::vector<Ids> sources;
        for (const Source& source : form.sources) sources.push_back(cells_of(source, form, *loop));
        const std::vector<Ids> outputs = form.apply(loop->line, std::move(sources), may_stop_);
        for (std::size_t k = 0; k < step.outputs.size(); ++k) {
            if (step.outputs[k] != 0) add_output(step.outputs[k], outputs[k], form, k, *loop);
        }
        for (const Use& use : step.inputs) --roots_[locations_[use.value].root].uses;
        loop->steps.push_back(&step);
        return {};
    }

    /// Sums over cells at once, and leaves the sums over lanes to the loop.
    void add_output(ValueId id, const Ids& terms, const Form& form, std::size_t k, LoopBuilder& loop) {
        locations_[id] = {id, Layout::dense(values_[id].shape)};
        roots_[id].loop = &loop;
        LoopBuilder::Made& made = loop.made[id] = {terms, {}};
        if (form.kept.empty()) return;
        const Shape &kept = form.kept[k], cells = form.of_cells(kept), all = form.of_cells(form.domain);
        made = {Ids(cells.numel()), form.of_lanes(kept)};
        for (auto term = terms.begin();
             const std::int64_t cell : offsets_in({all, broadcast_strides(cells, row_major_strides(cells), all)})) {
            const auto [code, in, detail] = loop.line[*term];
            codegen::Id& sum = made.cells[cell];
            const bool fuses = sum != 0 && code == codegen::Code::multiply && form.is_product;
            sum = fuses ? loop.line.add(codegen::Code::fma, {in[0], in[1], sum}) : plus(loop.line, sum, *term);
            ++term;
        }
        for (codegen::Id& cell : made.cells) cell = cell != 0 ? cell : loop.line.constant(0);
        // The value's shape is the kept one, but for sizes of 1.
        const Strides strides = cell_by_cell(kept, form.lane_rank);
        Layout& layout = locations_[id].layout;
        for (std::int64_t dim = 0, own = 0; dim < layout.shape.rank(); ++dim) {
            while (layout.shape[dim] != 1 && kept[own] == 1) ++own;
            if (layout.shape[dim] != 1) layout.strides[dim] = strides[own++];
        }
    }

    Ids cells_of(const Source& source, const Form& form, LoopBuilder& loop) {
        const Shape cells = form.of_cells(source.shape);
        const Strides steps = row_major_strides(cells);
        Ids ids(cells.numel());
        std::vector<std::vector<LoopBuilder::Part>> parts(ids.size());
        for (Source::Box box : source.boxes) {
            const bool covers = form.of_lanes(box.layout.shape) == loop.lanes;
            const Tensor constant = values_[box.root].constant;
            const bool is_number = constant.defined() && covers &&
                                   std::ranges::count(form.of_lanes(box.layout.strides), 0) == loop.lanes.rank();
            if (!roots_[box.root].loop && !is_number) make_readable(box, form, covers);
            const Root& root = roots_[box.root];
            const Shape sizes = form.of_cells(box.layout.shape);
            const std::vector<std::int64_t> offsets =
                offsets_in({sizes, form.of_cells(box.layout.strides), box.layout.offset});
            const std::int64_t first =
                std::inner_product(steps.begin(), steps.end(), box.begin.begin() + form.lane_rank, std::int64_t{0});
            for (auto offset = offsets.begin(); const std::int64_t cell : offsets_in({sizes, steps, first})) {
                if (root.loop) {
                    ids[cell] = loop.made[box.root].cells[*offset++ / loop.lanes.numel()];
                } else if (is_number) {
                    ids[cell] = loop.line.constant(view(packed(constant), {}, {}, *offset++).item());
                } else {
                    parts[cell].push_back({root.array,
                                           form.of_lanes(box.begin),
                                           {form.of_lanes(box.layout.shape), form.of_lanes(box.layout.strides),
                                            root.offset + *offset++}});
                }
            }
        }
        for (std::size_t cell = 0; cell < ids.size(); ++cell) {
            if (!parts[cell].empty()) ids[cell] = loop.load(std::move(parts[cell]));
        }
        return ids;
    }

    /// Code reads numbers of its own type that lie side by side, or one for a whole row. Others are copied first.
    void make_readable(Location& at, const Form& form, bool covers) {
        const Shape sizes = form.of_lanes(at.layout.shape), strides = form.of_lanes(at.layout.strides);
        const bool is_in_line =
            sizes.empty() || (sizes.back() == 1 && !covers) || strides.back() == 1 || (strides.back() == 0 && covers);
        if (is_in_line && values_[roots_[at.root].array].dtype == form.dtype) return;
        Location own = at;
        for (std::int64_t dim = 0; covers && dim < own.layout.shape.rank(); ++dim)
            own.layout.shape[dim] = own.layout.strides[dim] == 0 ? 1 : own.layout.shape[dim];
        const Strides copied =
            broadcast_strides(own.layout.shape, cell_by_cell(own.layout.shape, form.lane_rank), at.layout.shape);
        for (Shape* const each : {&own.layout.shape, &own.layout.strides})
            std::ranges::rotate(*each, each->begin() + form.lane_rank);
        at = {copy_of(own, form.dtype), {at.layout.shape, copied}};
    }

    /// How many of its steps, and at least `own_steps`, leave a loop with the least to store.
    [[nodiscard]] std::size_t best_length(const LoopBuilder& loop, std::size_t own_steps) const {
        std::set<ValueId> read_later;
        const auto is_stored = [&](ValueId id) { return roots_[id].uses > 0 || read_later.contains(id); };
        std::size_t best = loop.steps.size();
        std::int64_t stored = 0, least = 0;
        for (std::size_t length = best; !loop.lanes.empty() && length-- > own_steps;) {
            for (const ValueId id : loop.steps[length]->outputs) {
                if (id != 0 && roots_[id].has_views) return best;
                stored -= id != 0 && is_stored(id) ? values_[id].shape.numel() : 0;
            }
            for (const Use& use : loop.steps[length]->inputs) {
                const ValueId root = locations_[use.value].root;
                if (roots_[root].loop && !is_stored(root)) {
                    read_later.insert(root);
                    stored += values_[root].shape.numel();
                }
            }
            if (stored < least) {
                least = stored;
                best = length;
            }
        }
        return best;
    }

    /// Its instructions stay, as dead code.
    void take_back(LoopBuilder& loop) {
        for (const Use& use : loop.steps.back()->inputs) ++roots_[locations_[use.value].root].uses;
        for (const ValueId id : loop.steps.back()->outputs) {
            loop.made.erase(id);
            locations_[id] = {};
            roots_[id].loop = nullptr;
        }
        loop.steps.pop_back();
    }

    void close(LoopBuilder& loop) {
        const auto has_views = [&](const auto& entry) { return roots_[entry.first].has_views; };
        // One step is as fast in its op's own kernel, unless that has to spread a row's one number first.
        const bool has_no_gain = loop.steps.size() == 1 && loop.lanes.numel() > 1024 &&
                                 !(loop.spreads_numbers && loop.line.callees().empty());
        if (has_no_gain && std::ranges::none_of(loop.made, has_views)) {
            add_kernel(*loop.steps[0]);
        } else {
            add_loop(loop);
        }
        open_.remove_if([&](const LoopBuilder& each) { return &each == &loop; });
    }

    /// The results of a loop without lanes share one array.
    void add_loop(LoopBuilder& loop) {
        const ValueId shared = loop.lanes.empty() ? new_array({0}, loop.dtype) : 0;
        for (const auto& [id, made] : loop.made) {
            roots_[id].loop = nullptr;
            if (roots_[id].uses == 0) continue;
            const Shape shape =
                locations_[id].layout.is_contiguous() ? values_[id].shape : Shape{values_[id].shape.numel()};
            const ValueId array = shared != 0 ? shared : new_array(shape, loop.dtype);
            roots_[id].array = array;
            if (shared != 0)
                roots_[id].offset = std::exchange(values_[shared].shape[0], values_[shared].shape[0] + shape.numel());
            loop.store(made, array, roots_[id].offset);
        }
        Action action{.outputs = loop.outputs,
                      .spendable = loop.spendable(),
                      .description = text("fused loop over ", loop.lanes, ":")};
        action.on_arrays = loop.finish(code_);
        for (const ValueId id : loop.inputs) action.inputs.push_back(array_of(id));
        for (const TracedStep* const step : loop.steps) action.description.append(" ").append(step->name);
        actions_.push_back(std::move(action));
    }

    PoolVector<TracedValue>& values_;
    std::vector<Location> locations_;
    std::vector<Root> roots_;
    const Forms forms_;
    const bool generates_ = codegen::MachineCode::is_available();
    bool may_stop_ = false;
    std::list<LoopBuilder> open_;
    std::vector<Action> actions_;
    std::map<std::string, ValueId> copies_;
    std::map<ValueId, int> products_of_;
    CodeCache code_;
};

}  // namespace

std::array<Plan::Phase, 2> fuse(PoolVector<TracedValue>& values, const Recording::Phase& forward,
                                const Recording::Phase& backward, const std::vector<InputKind>& kinds) {
    Fuser fuser(values, forward, backward);
    return {fuser.run(forward, kinds, true), fuser.run(backward, {}, false)};
}

}  // namespace spool::detail
