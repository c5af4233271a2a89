#include "compile/forms.hpp"

#include <numeric>

namespace spool::detail {
namespace {

/// Up to the first size a tensor needs no loop. Up to the second it has none if it takes part in more than flat work.
constexpr std::int64_t few_elements = 8, small_matrix = 64;
/// Of a longer tensor, the most cells, and the most boxes across its lanes.
constexpr std::int64_t most_cells = 16, most_boxes = 8;

bool is_any_of(const TracedStep& step, std::initializer_list<const Definition*> kinds) {
    return std::ranges::count(kinds, step.definition) > 0;
}
bool is_product(const TracedStep& step) { return is_any_of(step, {&matmul_op, &linear_layer_op, &matmul_backward_op}); }
bool is_join(const TracedStep& step) { return is_any_of(step, {&cat_op, &stack_op, &split_backward_op}); }
bool is_system(const TracedStep& step) {
    return is_any_of(step, {&solve_op, &solve_backward_op, &det_op, &det_backward_op});
}

template <class T>
T attribute_of(const TracedStep& step, std::string_view name, T otherwise = {}) {
    const auto found = std::ranges::find(step.attributes, name, &OpAttribute::name);
    return found == step.attributes.end() ? otherwise : AttributeValue(*found).as<T>();
}

std::int64_t numel_from(const Shape& shape, std::int64_t dim) {
    return Shape(shape.begin() + dim, shape.end()).numel();
}

Source spread(Location at, const Shape& domain) {
    at.layout = {domain, broadcast_strides(at.layout.shape, at.layout.strides, domain), at.layout.offset};
    return {domain, {{std::move(at), Position::filled(domain.rank(), 0)}}};
}

void insert_axis(Layout& layout, std::int64_t dim) { layout.shape.insert(dim, 1), layout.strides.insert(dim, 0); }

void roll_boxes(Source& source, std::int64_t dim, std::int64_t shift) {
    const std::int64_t size = source.shape[dim];
    for (Source::Box& box : std::exchange(source.boxes, {})) {
        box.begin[dim] = (box.begin[dim] + shift % size + size) % size;
        const std::int64_t fitting = size - box.begin[dim];
        if (fitting < box.layout.shape[dim]) {
            Source::Box& rest = source.boxes.emplace_back(box);
            rest.begin[dim] = 0;
            rest.layout.shape[dim] -= fitting;
            rest.layout.offset += fitting * box.layout.strides[dim];
            box.layout.shape[dim] = fitting;
        }
        source.boxes.push_back(box);
    }
}

/// The box in which `part` lies, given its `place` in a dense `whole`. None if it is strided or turned.
std::optional<Source::Box> box_at(const Location& part, const Layout& place, const Shape& whole) {
    const Strides dense = row_major_strides(whole);
    Source::Box box{{part.root, {Shape::filled(whole.rank(), 1), dense, part.layout.offset}}, whole};
    for (std::int64_t dim = 0; dim < whole.rank(); ++dim) {
        box.begin[dim] = place.offset / dense[dim] % whole[dim];
        for (std::int64_t own = 0; own < place.shape.rank() && whole[dim] > 1; ++own) {
            if (place.shape[own] > 1 && place.strides[own] == dense[dim]) {
                box.layout.shape[dim] = place.shape[own];
                box.layout.strides[dim] = part.layout.strides[own];
            }
        }
        if (box.begin[dim] + box.layout.shape[dim] > whole[dim]) return {};
    }
    return part.layout.shape == place.shape && box.layout.shape.numel() == place.shape.numel() ? std::optional(box)
                                                                                               : std::nullopt;
}

/// Whether a loop would start anew after less than a vector, many times over. An op's kernel joins such rows.
bool has_short_rows(const Form& form) {
    const Shape lanes = form.of_lanes(form.domain);
    const auto is_short = [&](const Strides& all) {
        const Strides strides = form.of_lanes(all);
        std::int64_t dim = lanes.rank() - 1, row = lanes[dim];
        while (dim > 0 && strides[dim - 1] == strides[dim] * lanes[dim]) row *= lanes[--dim];
        return row < 16;
    };
    if (lanes.numel() < 512) return false;
    return std::ranges::any_of(form.sources | std::views::transform(&Source::boxes) | std::views::join,
                               [&](const Location& at) { return is_short(at.layout.strides); }) ||
           std::ranges::any_of(form.kept, [&](const Shape& kept) {
               return is_short(broadcast_strides(kept, row_major_strides(kept), form.domain));
           });
}

}  // namespace

bool is_view(const TracedStep& step) {
    return is_any_of(
        step, {&alias_op, &broadcast_to_op, &reshape_op, &flatten_op, &unflatten_op, &squeeze_op, &unsqueeze_op,
               &permute_op, &transpose_op, &diagonal_op, &slice_op, &narrow_op, &select_op, &split_op, &unbind_op});
}

Shape Form::of_lanes(const Shape& all) const {
    Shape some;
    for (std::int64_t dim = 0; dim < lane_rank; ++dim) {
        if (domain[dim] != 1) some.push_back(all[dim]);
    }
    return some;
}

Forms::Forms(const PoolVector<TracedValue>& values, const std::vector<Location>& locations, const Steps& forward,
             const Steps& backward)
    : values_(values), locations_(locations) {
    if (std::ranges::count(values, DType::f64, &TracedValue::dtype) >
        std::ranges::count(values, DType::f32, &TracedValue::dtype))
        mask_type_ = DType::f64;
    for (const Steps* const steps : {&forward, &backward}) {
        for (const TracedStep& step : *steps) look_at(step);
    }
}

/// A shape gets cells where a step treats the places along its last few elements differently.
void Forms::look_at(const TracedStep& step) {
    const auto give = [&](const Shape& shape, std::int64_t cells) {
        if (shape.numel() <= small_matrix) cells = shape.numel();
        if (cells <= most_cells || cells == shape.numel()) cells_[shape] = std::max(cells_[shape], cells);
    };
    if (step.outputs.empty() || step.inputs.empty()) return;
    const Shape& output = values_[step.outputs[0]].shape;
    if (is_product(step) || is_system(step)) {
        const bool is_batched = is_product(step) && shape_of(step, 1).rank() > 2 && output.rank() > 2;
        if (output.rank() > 0 && output.back() <= few_elements)
            give(output, numel_from(output, output.rank() - (is_batched ? 2 : 1)));
    } else if (is_join(step) || is_any_of(step, {&slice_op, &narrow_op, &select_op, &split_op, &unbind_op})) {
        const Shape& whole = is_join(step) ? output : shape_of(step, 0);
        const std::int64_t dim = wrap_dim(step.name, attribute_of<std::int64_t>(step, "dim"), whole);
        if (dim > 0 && numel_from(whole, dim) <= (is_join(step) ? most_cells : few_elements))
            give(whole, numel_from(whole, dim));
    } else if (step.definition->form == OpForm::elementwise || is_any_of(step, {&sum_op, &sum_to_op, &mean_op})) {
        const Shape domain = domain_of(step);
        std::vector<Shape> shapes = kept_by(step, domain);
        for (const Use& use : step.inputs) shapes.push_back(values_[use.value].shape);
        for (const Shape& shape : shapes) {
            const Strides strides = broadcast_strides(shape, row_major_strides(shape), domain);
            std::int64_t run = 1, dim = domain.rank() - 1;
            std::int64_t stride = 0;
            for (; dim >= 0 && (run == 1 || domain[dim] == 1 || (strides[dim] == 0) == (stride == 0));
                 run *= domain[dim--]) {
                if (run == 1) stride = strides[dim];
            }
            // The same few numbers for each row, as a bias has, do not pay for turning a large tensor.
            if (dim >= 0 && run <= few_elements && (stride == 0 || domain.numel() <= 4096)) give(domain, run);
        }
    }
}

std::int64_t Forms::lane_rank_of(const Shape& shape) const {
    if (shape.numel() <= few_elements) return 0;
    const auto found = cells_.find(shape);
    std::int64_t rank = shape.rank();
    while (found != cells_.end() && numel_from(shape, rank) < found->second) --rank;
    return rank;
}

Shape Forms::domain_of(const TracedStep& step) const {
    Shape domain;
    for (const Use& use : step.inputs) domain = broadcast_shapes(step.name, domain, values_[use.value].shape);
    return domain;
}

std::vector<Shape> Forms::kept_by(const TracedStep& step, const Shape& domain) const {
    if (is_any_of(step, {&sum_op, &mean_op})) {
        const Dims dims = wrap_dims(step.name, attribute_of<Shape>(step, "dims"), domain);
        Shape kept = domain;
        for (std::int64_t dim = 0; dim < kept.rank(); ++dim)
            kept[dim] = dims.empty() || std::ranges::count(dims, dim) > 0 ? 1 : kept[dim];
        return {kept};
    }
    std::vector<Shape> kept;
    for (const ValueId id : step.outputs)
        kept.push_back(broadcast_shapes(step.name, Shape::filled(domain.rank(), 1), values_[id].shape));
    return kept;
}

Form Forms::pointwise(DType dtype, const Shape& domain, Rule rule) const {
    Form form{.dtype = dtype, .domain = domain, .lane_rank = lane_rank_of(domain), .kept = {domain}};
    if (rule.calls && form.lane_rank == 0 && domain.numel() > few_elements)
        form.lane_rank = domain.rank();  // One call for all.
    form.apply = [rule = std::move(rule)](codegen::StraightLine& line, const std::vector<Ids>& sources, bool) {
        std::vector<Ids> outputs(max_map_outputs);
        for (std::size_t cell = 0; cell < sources[0].size(); ++cell) {
            Ids in;
            for (const Ids& source : sources) in.push_back(source[cell]);
            for (auto output = outputs.begin(); const codegen::Id id : rule.apply(line, in)) output++->push_back(id);
        }
        return outputs;
    };
    return form;
}

std::optional<Form> Forms::of(const TracedStep& step, const Rule& rule) const {
    std::optional<Form> form = any_of(step, rule);
    return form && has_short_rows(*form) ? std::nullopt : std::move(form);
}

std::optional<Form> Forms::any_of(const TracedStep& step, const Rule& rule) const {
    std::optional<DType> dtype;
    const auto fits = [&](ValueId id) {
        const TracedValue& value = values_[id];
        if (id == 0 || (value.dtype == DType::boolean && value.shape.numel() > 0)) return true;
        return is_floating(value.dtype) && value.shape.numel() > 0 &&
               *(dtype = dtype.value_or(value.dtype)) == value.dtype;
    };
    if (!std::ranges::all_of(step.inputs, fits, &Use::value) || !std::ranges::all_of(step.outputs, fits)) return {};
    if (is_any_of(step, {&logical_and_op, &logical_or_op, &logical_not_op}) && !dtype) dtype = mask_type_;
    if (!dtype || step.outputs.empty()) return {};
    if (is_system(step)) return system(step, *dtype);
    if (rule) {
        Form form = pointwise(*dtype, domain_of(step), rule);
        for (const Use& use : step.inputs)
            form.sources.push_back(use.value != 0 ? spread(locations_[use.value], form.domain)
                                                  : Source{form.domain, {}});
        form.kept = kept_by(step, form.domain);
        return std::ranges::all_of(form.kept, [&](const Shape& kept) { return broadcasts_to(kept, form.domain); })
                   ? std::optional(form)
                   : std::nullopt;
    }
    const auto total = [terms = is_product(step)](codegen::StraightLine& line, const Ids& in) {
        if (terms)
            return Ids{line.add(in[2] != 0 ? codegen::Code::fma : codegen::Code::multiply, {in[0], in[1], in[2]})};
        return Ids{plus(line, in[0], in.size() > 1 ? in[1] : 0)};
    };
    const Form form = pointwise(*dtype, values_[step.outputs[0]].shape, {total});
    return is_product(step) ? product(step, form) : rearrangement(step, form);
}

std::optional<std::array<Location, 2>> Forms::factors_of(const TracedStep& step) const {
    if (!is_product(step)) return {};
    Location a = locations_[step.inputs[0].value], b = locations_[step.inputs[1].value];
    const auto turn = [](Layout& layout) {
        std::iter_swap(layout.shape.end() - 1, layout.shape.end() - 2);
        std::iter_swap(layout.strides.end() - 1, layout.strides.end() - 2);
    };
    if (attribute_of<bool>(step, "transpose_a")) turn(a.layout);
    if (b.layout.shape.rank() > 1 && !attribute_of(step, "transpose_b", step.definition == &linear_layer_op))
        turn(b.layout);
    return std::array{a, b};
}

/// The inner size becomes a last dimension of the domain, whose cells are summed.
std::optional<Form> Forms::product(const TracedStep& step, Form form) const {
    auto [a, b] = factors_of(step).value();
    if (a.layout.shape.rank() > 1 && b.layout.shape.rank() > 1) {
        insert_axis(a.layout, a.layout.shape.rank() - 1);
        insert_axis(b.layout, b.layout.shape.rank() - 2);
    }
    const std::int64_t inner = a.layout.shape.back(), cells = numel_from(form.domain, form.lane_rank);
    if (form.lane_rank == 0 ? inner * cells > 8 * small_matrix : inner > (cells > 1 ? few_elements : 4)) return {};
    form.is_product = true;
    form.domain.push_back(inner);
    form.kept[0].push_back(1);
    form.sources = {spread(a, form.domain), spread(b, form.domain), {form.domain, {}}};
    if (step.inputs.size() > 2 && step.inputs[2].value != 0) {
        Location added = locations_[step.inputs[2].value];
        insert_axis(added.layout, added.layout.shape.rank());
        form.sources[2].boxes = spread(added, form.kept[0]).boxes;
    }
    return form;
}

std::optional<Form> Forms::rearrangement(const TracedStep& step, Form form) const {
    const Shape& whole = form.domain;
    const auto at = [&](std::size_t input) -> const Location& { return locations_[step.inputs[input].value]; };
    Source source{whole, {}};
    if (step.definition == &clone_op && form.lane_rank == 0) {
        source = spread(at(0), whole);
    } else if (step.definition == &roll_op) {
        const auto dims = attribute_of<Shape>(step, "dims"), shifts = attribute_of<Shape>(step, "shifts");
        if (dims.empty()) return {};
        source = spread(at(0), whole);
        for (std::int64_t i = 0; i < dims.rank(); ++i)
            roll_boxes(source, wrap_dim(step.name, dims[i], whole), shifts[i]);
    } else if (is_join(step)) {
        const std::int64_t dim = wrap_dim(step.name, attribute_of<std::int64_t>(step, "dim"), whole);
        Position begin = Position::filled(whole.rank(), 0);
        for (const Use& use : step.inputs) {
            Source::Box& box = source.boxes.emplace_back(locations_[use.value], begin);
            if (box.layout.shape.rank() < whole.rank()) insert_axis(box.layout, dim);
            begin[dim] += box.layout.shape[dim];
        }
        if (std::ranges::all_of(step.inputs,
                                [&](const Use& use) { return lane_rank_of(values_[use.value].shape) == 0; }))
            form.lane_rank = 0;
        if (dim < form.lane_rank && std::ssize(source.boxes) > most_boxes) return {};
    } else if (step.definition == &add_to_part_op) {
        const Layout place{attribute_of<Shape>(step, "shape"), attribute_of<Shape>(step, "strides"),
                           attribute_of<std::int64_t>(step, "offset")};
        const auto box = box_at(at(1), place, whole);
        // In place, its kernel touches only the part.
        if (!box || (form.lane_rank > 0 && place.shape.numel() * most_boxes < whole.numel())) return {};
        source.boxes = {*box};
        if (step.inputs[0].value != 0) form.sources = {spread(at(0), whole)};
    } else {
        return {};
    }
    form.sources.push_back(std::move(source));
    return form;
}

std::optional<Form> Forms::system(const TracedStep& step, DType dtype) const {
    const Shape& square = shape_of(step, 0);
    if (square.rank() != 2 || square.numel() > small_matrix || !attribute_of(step, "plain", true)) return {};
    if (step.inputs.size() > 1 && (shape_of(step, 1).rank() > 2 || shape_of(step, 1).numel() > small_matrix)) return {};
    Form form{.dtype = dtype, .domain = square, .lane_rank = 0};
    for (const Use& use : step.inputs) form.sources.push_back(spread(locations_[use.value], values_[use.value].shape));
    form.apply = [kind = step.definition, dtype, size = square[0]](codegen::StraightLine& line, std::vector<Ids> in,
                                                                   bool may_stop) {
        const bool solves = kind == &solve_op || kind == &solve_backward_op;
        Ids x = solves ? in[1] : Ids(kind == &det_op ? 0 : size * size, line.constant(0));
        for (std::int64_t i = 0; kind == &det_backward_op && i < size; ++i) x[i * size + i] = in[1][0];
        const codegen::Id determinant = eliminate(line, in[0], x, dtype, may_stop);
        if (kind != &det_backward_op) return std::vector{solves ? x : Ids{determinant}};
        Ids cofactors;
        for (const std::int64_t at : offsets_in({{size, size}, {1, size}}))
            cofactors.push_back(line.add(codegen::Code::multiply, {x[at], determinant}));
        return std::vector{cofactors};
    };
    return form;
}

std::vector<std::int64_t> offsets_in(const Layout& layout) {
    std::vector<std::int64_t> offsets;
    const StridedRuns runs(layout.shape, layout.strides);
    runs.for_each(0, layout.shape.numel(), [&](std::int64_t first, std::int64_t count) {
        for (std::int64_t i = 0; i < count; ++i) offsets.push_back(layout.offset + first + i * runs.step());
    });
    return offsets;
}

}  // namespace spool::detail
