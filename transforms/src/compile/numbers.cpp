#include "compile/numbers.hpp"

#include <cfloat>
#include <spool/detail/formulas.hpp>

namespace spool::detail {
namespace {

using codegen::Code;
using codegen::Id;
using codegen::Relation;
using codegen::StraightLine;

/// Arithmetic on it writes instructions.
struct Term {
    [[nodiscard]] Term number(double value) const { return {line, line->constant(value)}; }
    [[nodiscard]] Term with(Code code, Term other) const { return {line, line->add(code, {id, other.id})}; }
    [[nodiscard]] Term is(Relation relation, Term other) const {
        return {line, line->add(Code::bit_and, {line->compare(relation, id, other.id), line->one})};
    }
    [[nodiscard]] Term choose(Term a, Term b) const {
        const auto [code, in, detail] = (*line)[id];
        const bool has_mask = code == Code::bit_and && (*line)[in[0]].code == Code::compare;
        const Id mask = has_mask ? in[0] : line->compare(Relation::unequal, id, line->constant(0));
        return {line, line->add(Code::select, {mask, a.id, b.id})};
    }
    [[nodiscard]] Term less_product(Term a, Term b) const { return {line, line->add(Code::fnma, {a.id, b.id, id})}; }
    [[nodiscard]] Term root() const { return with(Code::sqrt, {}); }
    [[nodiscard]] Term size() const { return {line, line->absolute(id)}; }

    Term operator-() const { return {line, line->negate(id)}; }
    Term operator+(Term other) const { return with(Code::add, other); }
    Term operator-(Term other) const { return with(Code::subtract, other); }
    Term operator*(Term other) const { return with(Code::multiply, other); }
    Term operator/(Term other) const { return with(Code::divide, other); }
    Term operator>(Term other) const { return is(Relation::greater, other); }
    Term operator>=(Term other) const { return is(Relation::at_least, other); }
    Term operator!=(Term other) const { return is(Relation::unequal, other); }
    Term operator==(Term other) const { return is(Relation::equal, other); }
    Term operator|(Term other) const { return with(Code::bit_or, other); }

    StraightLine* line = nullptr;
    Id id = 0;
};

/// The inputs, and the constants of a formula.
struct Terms {
    Term x, y, z, a, b, zero, one;
};

/// The ops and formulas that take an instruction or a few, by definition or by formula. All others are calls.
const auto& written_out() {
    const auto key = [](FormulaName name) { return name().baseline; };
    static const std::map<const void*, Term (*)(const Terms&)> table{
        {&add_op, [](const Terms& t) { return t.x + t.y; }},
        {&sub_op, [](const Terms& t) { return t.x - t.y; }},
        {&mul_op, [](const Terms& t) { return t.x * t.y; }},
        {&cast_op, [](const Terms& t) { return t.x; }},
        {&sum_op, [](const Terms& t) { return t.x; }},
        {&sum_to_op, [](const Terms& t) { return t.x; }},
        {&mean_op, [](const Terms& t) { return t.x * t.a; }},
        {&where_op, [](const Terms& t) { return t.x.choose(t.y, t.z); }},
        {&eq_op, [](const Terms& t) { return t.x == t.y; }},
        {&ne_op, [](const Terms& t) { return t.x != t.y; }},
        {&lt_op, [](const Terms& t) { return t.y > t.x; }},
        {&le_op, [](const Terms& t) { return t.y >= t.x; }},
        {&gt_op, [](const Terms& t) { return t.x > t.y; }},
        {&ge_op, [](const Terms& t) { return t.x >= t.y; }},
        {&isnan_op, [](const Terms& t) { return t.x != t.x; }},
        {&logical_not_op, [](const Terms& t) { return t.x == t.zero; }},
        {&logical_and_op, [](const Terms& t) { return t.x * t.y; }},
        {&logical_or_op, [](const Terms& t) { return t.x | t.y; }},
        {key(&Formulas::neg), [](const Terms& t) { return -t.x; }},
        {key(&Formulas::div), [](const Terms& t) { return t.x / t.y; }},
        {key(&Formulas::square), [](const Terms& t) { return t.x * t.x; }},
        {key(&Formulas::sqrt), [](const Terms& t) { return t.x.root(); }},
        {key(&Formulas::rsqrt), [](const Terms& t) { return t.one / t.x.root(); }},
        {key(&Formulas::reciprocal), [](const Terms& t) { return t.one / t.x; }},
        {key(&Formulas::abs), [](const Terms& t) { return t.x.size(); }},
        {key(&Formulas::sign), [](const Terms& t) { return (t.x > t.zero) - (t.zero > t.x); }},
        {key(&Formulas::relu), [](const Terms& t) { return (t.zero >= t.x).choose(t.zero, t.x); }},
        {key(&Formulas::relu_backward), [](const Terms& t) { return (t.zero >= t.y).choose(t.zero, t.x); }},
        {key(&Formulas::tanh_backward), [](const Terms& t) { return t.x * t.one.less_product(t.y, t.y); }},
        {key(&Formulas::leaky_relu), [](const Terms& t) { return (t.x > t.zero).choose(t.x, t.x * t.a); }},
        {key(&Formulas::maximum), [](const Terms& t) { return ((t.x != t.x) | (t.x > t.y)).choose(t.x, t.y); }},
        {key(&Formulas::minimum), [](const Terms& t) { return ((t.x != t.x) | (t.y > t.x)).choose(t.x, t.y); }},
        {key(&Formulas::clamp),
         [](const Terms& t) {
             const Term raised = (t.a > t.x).choose(t.a, t.x);
             return (raised > t.b).choose(t.b, raised);
         }},
    };
    return table;
}

Rule call_of(const FormulaUse& use, MapKernel kernel, std::uint8_t output, unsigned inputs) {
    return {[=](StraightLine& line, const Ids& in) {
                codegen::Callee callee{.kernel = kernel,
                                       .context = {use.constants.a, use.constants.b, use.constants.c},
                                       .reads = {},
                                       .output = output};
                std::array<Id, 4> read{};
                std::uint8_t count = 0;
                for (std::size_t k = 0; k < in.size(); ++k) {
                    if ((inputs >> k & 1) != 0) read[callee.reads[k] = count++] = in[k];
                }
                return Ids{line.call(callee, read)};
            },
            true};
}

/// A formula's derivative is written once, in ops too. Those are written out here, unless one of them is a call.
Rule gradient_of(const FormulaUse& use, std::uint8_t input, DType dtype) {
    const auto in_ops = [&](const Tensors& in) {
        return Tensors{use.formula.baseline->on_tensors(input, in[0], &in[1], use.constants)};
    };
    const std::size_t count = use.inputs + 2;
    Program program = trace(in_ops, Tensors(count, scalar(0.5, dtype)), std::vector(count, true)).program;
    std::vector<Rule> rules;
    const auto is_written_out = [&](const TracedStep& step) {
        return rules.emplace_back(rule_for(step, program.values)) && !rules.back().calls;
    };
    if (!std::ranges::all_of(program.steps, is_written_out))
        return call_of(use, use.formula.best->gradients, input, use.formula.best->reads[input] << 1U | 1U);
    return {[rules, program = std::move(program)](StraightLine& line, const Ids& in) {
        Ids known(program.values.size());
        std::ranges::copy(in, known.begin() + 1);
        const auto id_of = [&](const Use& each) {
            const Tensor& constant = program.values[each.value].constant;
            return constant.defined() ? line.constant(constant.item()) : known[each.value];
        };
        for (auto rule = rules.begin(); const TracedStep& step : program.steps) {
            Ids operands;
            std::ranges::transform(step.inputs, std::back_inserter(operands), id_of);
            known[step.outputs[0]] = rule++->apply(line, operands)[0];
        }
        return Ids{id_of(program.results[0])};
    }};
}

Rule gradients_of(const FormulaUse& use, const TracedStep& step, DType dtype) {
    std::vector<Rule> rules;
    for (const ValueId id : step.outputs)
        rules.push_back(id != 0 ? gradient_of(use, static_cast<std::uint8_t>(rules.size()), dtype) : Rule());
    return {[rules](StraightLine& line, const Ids& in) {
                Ids gradients;
                for (const Rule& rule : rules) gradients.push_back(rule ? rule.apply(line, in)[0] : 0);
                return gradients;
            },
            std::ranges::any_of(rules, &Rule::calls)};
}

}  // namespace

Rule rule_for(const TracedStep& step, const PoolVector<TracedValue>& values) {
    if (step.inputs.empty() || step.outputs.empty()) return {};
    const TracedValue &first = values[step.inputs[0].value], &output = values[step.outputs[0]];
    const auto* const use = static_cast<const FormulaUse*>(step.formula.get());
    if (use && use->gives_gradients) return gradients_of(*use, step, first.dtype);
    if (step.definition == &mul_backward_op) {
        return {[](StraightLine& line, const Ids& in) {
            const auto times = [&](Id other) { return other != 0 ? line.add(Code::multiply, {in[0], other}) : 0; };
            return Ids{times(in[2]), times(in[1])};
        }};
    }
    const bool needs_flags = step.definition == &cast_op;  // Other casts change the numbers.
    if (needs_flags && first.dtype != DType::boolean) return {};
    if (use && (step.definition->form != OpForm::elementwise || step.definition->effects.checks)) return {};
    const auto found = written_out().find(use ? static_cast<const void*>(use->formula.baseline) : step.definition);
    if (found == written_out().end()) return use ? call_of(*use, use->formula.best->value, 0, ~0U) : Rule();
    if (output.dtype == DType::boolean && (step.definition == &add_op || step.definition == &sub_op)) return {};
    const double share = static_cast<double>(output.shape.numel()) / static_cast<double>(first.shape.numel());
    return {[write = found->second, constants = use ? use->constants : Constants{share}](StraightLine& line, Ids in) {
        in.resize(3);
        const Term x{&line, in[0]};
        return Ids{write({x,
                          {&line, in[1]},
                          {&line, in[2]},
                          x.number(constants.a),
                          x.number(constants.b),
                          x.number(0),
                          x.number(1)})
                       .id};
    }};
}

Id plus(StraightLine& line, Id a, Id b) { return a == 0 || b == 0 ? a + b : line.add(Code::add, {a, b}); }

// Gauss and Jordan's method. Rows change places by selection, so that no branch is needed.
Id eliminate(StraightLine& line, Ids a, Ids& b, DType dtype, bool guarded) {
    const auto size = static_cast<std::size_t>(std::lround(std::sqrt(a.size()))), columns = b.size() / size;
    Term determinant{&line, line.one}, largest = determinant.number(0);
    std::vector<std::vector<Term>> rows(size);
    for (std::size_t i = 0; i < a.size(); ++i) {
        const Term entry = rows[i / size].emplace_back(&line, a[i]).size();
        largest = (entry > largest).choose(entry, largest);
    }
    for (std::size_t i = 0; i < b.size(); ++i) rows[i / columns].push_back({&line, b[i]});
    const auto require_more = [&](Term more, Term less) {
        if (guarded) line.compare(Relation::greater, more.id, less.id, Code::guard);
    };
    for (std::size_t k = 0; k < size; ++k) {
        for (std::size_t i = k + 1; i < size; ++i) {
            const Term swaps = rows[i][k].size() > rows[k][k].size();
            for (std::size_t j = k; j < size + columns; ++j)
                rows[k][j] = swaps.choose(std::exchange(rows[i][j], swaps.choose(rows[k][j], rows[i][j])), rows[k][j]);
            determinant = swaps.choose(-determinant, determinant);
        }
        require_more(rows[k][k].size(), largest * largest.number(dtype == DType::f32 ? 1e-5 : 1e-13));
        determinant = determinant * rows[k][k];
        for (std::size_t j = k + 1; j < size + columns; ++j) {
            rows[k][j] = rows[k][j] / rows[k][k];
            for (std::size_t i = 0; i < size; ++i) {
                if (i != k) rows[i][j] = rows[i][j].less_product(rows[i][k], rows[k][j]);
            }
        }
    }
    if (columns == 0) {
        require_more(determinant.size(), largest.number(dtype == DType::f32 ? FLT_MIN : DBL_MIN));
        require_more(largest.number(HUGE_VAL), determinant.size());
    }
    for (std::size_t i = 0; i < b.size(); ++i) b[i] = rows[i / columns][size + i % columns].id;
    return determinant.id;
}

}  // namespace spool::detail
