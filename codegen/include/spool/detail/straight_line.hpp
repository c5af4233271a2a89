// A straight-line program on numbers, and the machine code made from it. This one writes `x[0] * x[0] + 1`:
//
//     StraightLine line;                                             1  constant 1
//     const Id x = line.load({.stream = 0});                         2  load 0[0]
//     const Id y = line.add(Code::fma, {x, x, line.one});            3  fma 2, 2, 1
//     const auto code = MachineCode::of(line, {{{.stream = 1}, y}}, {});
//     code->run(streams);
//
// Equal expressions and constants are shared as a program is built. Then read the passes in codegen/src/ in this order:
// `derivatives.cpp`, `registers.cpp`, which also drops dead code, and `x86.cpp`.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <spool/detail/map.hpp>
#include <vector>

namespace spool::detail::codegen {

/// The number of an instruction, and of its result. 0 stands for none.
using Id = std::uint32_t;

/// A mask is a number whose bits are all set or all clear.
enum class Code : std::uint8_t {
    constant,
    load,
    load_shared,  ///< The same number for all lanes of a row.
    store,
    add,
    subtract,
    multiply,
    divide,
    fma,   ///< `a b + c`.
    fnma,  ///< `c - a b`.
    guard,
    compare,  ///< Gives a mask.
    sqrt,
    bit_and,
    bit_or,
    bit_xor,
    and_not,  ///< `~a & b`.
    select,   ///< `b` where the mask `a` is set, else `c`.
    call,
    tangent,  ///< `a b + c d` for the tangents `a` and `c`. Only `Sweeps` reads it, and it never runs.
};

/// The numbers are x86's. Where an operand is NaN, only the last three hold.
enum class Relation : std::uint8_t {
    equal = 0x00,
    greater = 0x1E,
    at_least = 0x1D,
    unequal = 0x04,
    not_greater = 0x1A,
    not_at_least = 0x19,
};
constexpr Relation opposite(Relation relation) { return static_cast<Relation>(static_cast<int>(relation) ^ 4); }

/// One of the arrays that the code is given, and an element of it.
struct Address {
    std::uint32_t stream = 0;  ///< Below 65,536.
    std::uint32_t offset = 0;
};

struct Instruction {
    Code code = Code::constant;
    std::array<Id, 4> in{};
    std::uint64_t detail = 0;  ///< A constant's bits, an address, a relation, a callee's index or a tangent's label.

    friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// What a call runs. Lanes take `kernel`, and a single `double` takes `plain`, if the callee has both.
struct Callee {
    double (*plain)(double, double, double) = nullptr;
    MapKernel kernel = nullptr;
    std::array<double, 3> context{};
    /// The operand that each input of the kernel reads, and the output that is wanted.
    std::array<std::uint8_t, max_map_inputs> reads{0, 1, 2, 3, 0};
    std::uint8_t output = 0;
    /// Another function that costs little beside this one, as a cosine does beside its sine, and one that gives both.
    double (*twin)(double, double, double) = nullptr;
    std::array<double, 2> (*with_twin)(double) = nullptr;
};

class StraightLine {
public:
    /// Gives the earlier instruction if there is an equal one, and the other factor for a product with 1.
    Id add(Code code, std::array<Id, 4> in, std::uint64_t detail = 0);
    Id constant(double value) { return add(Code::constant, {}, std::bit_cast<std::uint64_t>(value)); }
    Id load(Address from, Code code = Code::load) { return add(code, {}, std::bit_cast<std::uint64_t>(from)); }
    /// With `Code::guard`, single numbers stop where the relation does not hold. Lanes ignore guards.
    Id compare(Relation relation, Id a, Id b, Code code = Code::compare) {
        return add(code, {a, b}, static_cast<std::uint64_t>(relation));
    }
    Id call(const Callee& callee, std::array<Id, 4> in);
    Id negate(Id x) { return add(Code::bit_xor, {x, constant(-0.0)}); }
    Id absolute(Id x) { return add(Code::and_not, {constant(-0.0), x}); }
    /// The mask of the lanes in which all guards hold.
    Id guards_hold();

    const Instruction& operator[](Id id) const { return instructions_[id]; }
    [[nodiscard]] Id size() const { return static_cast<Id>(instructions_.size()); }
    [[nodiscard]] const std::vector<Callee>& callees() const { return callees_; }
    /// A hash of all instructions.
    [[nodiscard]] std::size_t fingerprint() const { return fingerprint_; }

private:
    struct Bucket {
        std::uint32_t hash = 0;
        Id id = 0;
    };

    std::vector<Instruction> instructions_{1};
    std::vector<Bucket> buckets_{256};
    std::vector<Callee> callees_;
    std::size_t fingerprint_ = 0;

public:
    const Id one = constant(1);
};

/// Writes the instructions that carry derivatives along a program's tangents, toward the inputs or away from them.
class Sweeps {
public:
    /// An input or an output, by its number, and a derivative there.
    using End = std::pair<std::uint32_t, Id>;

    /// The tangent of input `i` has no operands, and the label `i`. That of a constant output is 0.
    Sweeps(StraightLine& line, std::span<const Id> outputs, std::size_t inputs, bool is_forward);

    /// From seeds at the inputs to the outputs that they reach, or the reverse.
    std::vector<End> run(std::span<const End> seeds);
    /// The edges followed so far.
    [[nodiscard]] std::size_t work() const { return work_; }

private:
    /// `factor` times `value`. A constant factor waits, since it often costs nothing when it is applied later.
    struct Term {
        Id value = 0;
        double factor = 1;
    };
    struct Edge {
        Id to, slope;
    };

    Id settled(Term term);
    void add_product(Term& sum, Term term, Id slope);

    StraightLine& line_;
    // The nodes are numbered in the order of the sweep: the seeds' ends, the tangents, and from `last_` the other ends.
    std::vector<std::uint32_t> first_edges_;
    std::vector<Edge> edges_;
    std::vector<Term> sums_;
    Id last_ = 0;
    std::size_t work_ = 0;
};

struct Store {
    Address to;
    Id value;
};

struct Target {
    DType dtype = DType::f64;
    bool in_lanes = false;
    /// The elements from one offset to the next, except in a shared load.
    std::int64_t spacing = 1;
};

/// In lanes, lane `i` of row `r` has its element at `data + r * row_bytes`, and `offset * spacing + i` further.
struct Stream {
    const void* data;
    std::int64_t row_bytes = 0;
};

/// It never changes, so any number of threads may run it. Its pages are first writable and then executable.
class MachineCode {
public:
    /// Null unless the kernels use AVX2 or AVX-512, and the system allows generated code.
    static std::unique_ptr<const MachineCode> of(const StraightLine& line, std::vector<Store> stores, Target target);
    static bool is_available();
    virtual ~MachineCode() = default;

    /// False if a guard failed.
    virtual bool run(const Stream* streams) const = 0;
    virtual void run(const Stream* streams, std::int64_t rows, std::int64_t lanes) const = 0;
};

}  // namespace spool::detail::codegen
