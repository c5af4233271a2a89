// Each operation on symbols computes its value as `double` does. Unless all operands are constants, it also adds the
// instructions that give the same bits.
#include "compile/recording.hpp"

#include <spool/detail/fail.hpp>
#include <spool/detail/formulas.hpp>
#include <spool/detail/nesting.hpp>

namespace spool::detail::symbols {

using codegen::Code, codegen::Id, codegen::Relation, codegen::StraightLine;

namespace {

constinit thread_local Recording* innermost_recording = nullptr;

/// Null if nothing more is to be recorded.
Recording* open_recording() {
    Recording* const recording = innermost_recording;
    if (!recording) fail<GraphError>("compile: a recorded number is used on another thread, or after its call");
    if (recording->is_full()) recording->obstacle = too_large;
    return recording->obstacle ? nullptr : recording;
}

/// `value`, which `write(line, operands...)` computes.
template <class... Symbols>
Symbol noted(double value, const auto& write, Symbols... operands) {
    Symbol result(value);
    if (Recording* const recording = (operands.id | ...) != 0 ? open_recording() : nullptr) {
        const std::array ids{recording->id_of(operands)...};
        result.id = std::apply([&](auto... each) { return write(recording->line, each...); }, ids);
        result.recording = recording->mark;
    }
    return result;
}

Symbol plainly(double value, Code code, auto... operands) {
    return noted(value, [code](StraightLine& line, auto... in) { return line.add(code, {in...}); }, operands...);
}

/// `plain` ignores the arguments beyond the operands.
Symbol called(double (*plain)(double, double, double), FormulaName formula, auto... operands) {
    const auto write = [=](StraightLine& line, auto... in) {
        return line.call({plain, formula ? formula().best->value : nullptr}, {in...});
    };
    return noted(std::apply(plain, std::array<double, 3>{operands.value...}), write, operands...);
}

/// Each is the other's derivative, so both are recorded, and side by side.
Symbol sine_or_cosine(Symbol angle, bool wants_sine) {
    constexpr auto sine = +[](double x, double, double) { return std::sin(x); };
    constexpr auto cosine = +[](double x, double, double) { return std::cos(x); };
    constexpr auto both = +[](double x) { return std::array{std::sin(x), std::cos(x)}; };
    const auto write = [=](StraightLine& line, Id x) {
        const Id first =
            line.call({.plain = sine, .kernel = Formulas::sin().best->value, .twin = cosine, .with_twin = both}, {x});
        const Id second = line.call({cosine, Formulas::cos().best->value}, {x});
        return wants_sine ? first : second;
    };
    return noted(both(angle.value)[wants_sine ? 0 : 1], write, angle);
}

bool guarded(bool holds, Relation relation, Symbol a, Symbol b) {
    const Relation expected = holds ? relation : opposite(relation);
    noted(0, [expected](StraightLine& line, Id x, Id y) { return line.compare(expected, x, y, Code::guard); }, a, b);
    return holds;
}

/// `a` if it is not beaten, or if `b` is NaN.
Symbol extreme(bool greatest, Symbol a, Symbol b) {
    const auto write = [greatest](StraightLine& line, Id x, Id y) {
        const Id wins = line.compare(Relation::at_least, greatest ? x : y, greatest ? y : x);
        return line.add(Code::select, {line.add(Code::bit_or, {wins, line.compare(Relation::unequal, y, y)}), x, y});
    };
    const bool wins = (greatest ? a.value >= b.value : a.value <= b.value) || std::isnan(b.value);
    return noted(wins ? a.value : b.value, write, a, b);
}

}  // namespace

Recording::Recording(const SymbolicFunction& function, std::span<const double> at, std::span<const double> shared) {
    const Replace<Recording*> innermost(innermost_recording, this);
    std::vector<scalars::Symbolic> inputs;
    for (const std::uint32_t stream : {0U, 1U}) {
        for (std::uint32_t offset = 0; Symbol x : stream == 0 ? at : shared) {
            x.id = line.load({stream, offset++}, stream == 0 ? Code::load : Code::load_shared);
            x.recording = mark;
            inputs.push_back({x, line.add(Code::tangent, {}, inputs.size())});
        }
    }
    const Outputs<scalars::Symbolic> outputs = function(inputs);
    shape = outputs.shape;
    for (const scalars::Symbolic& y : outputs.numbers) {
        values.push_back(id_of(y.symbol_));
        tangents.push_back(y.tangent_);
    }
    fingerprint = line.fingerprint();
    for (std::size_t k = 0; k < values.size(); ++k)
        fingerprint = (fingerprint * 1000003 + values[k]) * 1000003 + tangents[k];
}

Id Recording::id_of(Symbol x) {
    if (x.id != 0 && x.recording == mark) return x.id;
    if (x.id != 0) obstacle = "the function keeps a number from an earlier call; keep plain values instead";
    return line.constant(x.value);
}

std::uint32_t tangent_of(std::uint32_t a, Symbol by_a, std::uint32_t b, Symbol by_b) {
    // As on the tape, a product with a constant zero has no derivative.
    if (by_b.id == 0 && by_b.value == 0) b = 0;
    if (a == 0 || (by_a.id == 0 && by_a.value == 0)) return b != 0 ? tangent_of(b, by_b, 0, 0) : 0;
    Recording* const recording = open_recording();
    if (!recording) return 0;
    if (a == b && by_a.id != 0 && by_a.id == by_b.id)
        return tangent_of(tangent_of(a, 2, 0, 0), by_a, 0, 0);  // A square.
    if (b == 0 && by_a.id == 0 && by_a.value == 1) return a;
    return recording->line.add(Code::tangent, {a, recording->id_of(by_a), b, b != 0 ? recording->id_of(by_b) : 0});
}

void note_product(std::int64_t rows, std::int64_t inner, std::int64_t columns) {
    // The tape pays for each element, and straight code for each term.
    if (innermost_recording && rows * inner * columns > 6 * ((rows + columns) * inner + 2 * rows * columns))
        innermost_recording->obstacle = "the function multiplies large matrices, which is faster on the tape";
}

double taken_out(Symbol x, bool whole_part) {
    if (x.id == 0 || !innermost_recording) return x.value;
    innermost_recording->takes_numbers_out = true;
    if (whole_part) x = trunc(x) + 0.0;
    if (!guarded(!std::isnan(x.value), Relation::equal, x, std::isnan(x.value) ? x : x.value) || x.value == 0)
        signbit(x);
    return x.value;
}

Symbol operator+(Symbol a, Symbol b) { return plainly(a.value + b.value, Code::add, a, b); }
Symbol operator-(Symbol a, Symbol b) { return plainly(a.value - b.value, Code::subtract, a, b); }
Symbol operator*(Symbol a, Symbol b) { return plainly(a.value * b.value, Code::multiply, a, b); }
Symbol operator/(Symbol a, Symbol b) { return plainly(a.value / b.value, Code::divide, a, b); }
Symbol operator-(Symbol x) { return noted(-x.value, std::mem_fn(&StraightLine::negate), x); }
Symbol abs(Symbol x) { return noted(std::abs(x.value), std::mem_fn(&StraightLine::absolute), x); }
Symbol sqrt(Symbol x) { return plainly(std::sqrt(x.value), Code::sqrt, x); }
Symbol sin(Symbol x) { return sine_or_cosine(x, true); }
Symbol cos(Symbol x) { return sine_or_cosine(x, false); }
Symbol fma(Symbol a, Symbol b, Symbol c) { return plainly(std::fma(a.value, b.value, c.value), Code::fma, a, b, c); }
Symbol fmax(Symbol a, Symbol b) { return extreme(true, a, b); }
Symbol fmin(Symbol a, Symbol b) { return extreme(false, a, b); }

Symbol copysign(Symbol a, Symbol b) {
    const auto write = [](StraightLine& line, Id size, Id like) {
        return line.add(Code::bit_or, {size, line.add(Code::bit_and, {like, line.constant(-0.0)})});
    };
    return noted(std::copysign(a.value, b.value), write, abs(a), b);
}

Symbol one_if_at_most(Symbol a, Symbol b) {
    const auto write = [](StraightLine& line, Id x, Id y) {
        return line.add(Code::bit_and, {line.compare(Relation::at_least, y, x), line.one});
    };
    return noted(calculus::one_if_at_most(a.value, b.value), write, a, b);
}

#define SPOOL_CALL(name, formula)                                                              \
    Symbol name(Symbol x) {                                                                    \
        return called([](double v, double, double) { return calculus::name(v); }, formula, x); \
    }
#define SPOOL_CALL_VECTOR(name) SPOOL_CALL(name, &Formulas::name)
#define SPOOL_CALL_OTHER(name) SPOOL_CALL(name, nullptr)
#define SPOOL_CALL_ON_TWO(name, formula)                                                          \
    Symbol name(Symbol a, Symbol b) {                                                             \
        return called([](double x, double y, double) { return std::name(x, y); }, formula, a, b); \
    }
SPOOL_VECTOR_FUNCTIONS(SPOOL_CALL_VECTOR)
SPOOL_OTHER_FUNCTIONS(SPOOL_CALL_OTHER)
SPOOL_CALL_ON_TWO(atan2, &Formulas::atan2)
SPOOL_CALL_ON_TWO(hypot, &Formulas::hypot)
SPOOL_CALL_ON_TWO(fmod, nullptr)
SPOOL_CALL_ON_TWO(nextafter, nullptr)
SPOOL_CALL_ON_TWO(remainder, nullptr)

Symbol pow(Symbol a, Symbol b) {
    if (b.id == 0 && (b.value == 1 || b.value == 2)) return b.value == 1 ? a : a * a;
    return called([](double x, double y, double) { return std::pow(x, y); }, &Formulas::pow, a, b);
}
Symbol ldexp(Symbol x, int power) {
    return called([](double v, double n, double) { return std::ldexp(v, convert<int>(n)); }, nullptr, x, Symbol(power));
}
Symbol polygamma(int n, Symbol x) {
    return called([](double v, double k, double) { return calculus::polygamma(convert<int>(k), v); }, nullptr, x,
                  Symbol(n));
}
Symbol hypot(Symbol a, Symbol b, Symbol c) {
    return called([](double x, double y, double z) { return std::hypot(x, y, z); }, nullptr, a, b, c);
}
Symbol lerp(Symbol a, Symbol b, Symbol c) {
    return called([](double x, double y, double z) { return std::lerp(x, y, z); }, nullptr, a, b, c);
}

bool operator==(Symbol a, Symbol b) { return guarded(a.value == b.value, Relation::equal, a, b); }
bool operator>(Symbol a, Symbol b) { return guarded(a.value > b.value, Relation::greater, a, b); }
bool operator>=(Symbol a, Symbol b) { return guarded(a.value >= b.value, Relation::at_least, a, b); }
bool isnan(Symbol x) { return guarded(std::isnan(x.value), Relation::unequal, x, x); }
bool isinf(Symbol x) { return abs(x) == HUGE_VAL; }
bool isfinite(Symbol x) { return abs(x) < HUGE_VAL; }
bool signbit(Symbol x) { return copysign(1, x) < 0; }

std::partial_ordering operator<=>(Symbol a, Symbol b) {
    using Order = std::partial_ordering;
    return a < b ? Order::less : a > b ? Order::greater : a == b ? Order::equivalent : Order::unordered;
}

}  // namespace spool::detail::symbols
