// Random programs with more live values than registers, against a plain loop over their instructions.
#include <fstream>
#include <random>
#include <spool/detail/formulas.hpp>
#include <spool/detail/straight_line.hpp>
#include <spool/threads.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::detail::codegen;

namespace {

constexpr std::uint32_t arrays = 11, offsets = 3, results = 60;

struct RandomProgram {
    explicit RandomProgram(unsigned seed, bool is_double) : random(seed) {
        for (std::uint32_t k = 0; k < arrays * offsets; ++k)
            numbers.push_back(line.load({k / offsets, k % offsets}, k < offsets ? Code::load_shared : Code::load));
        for (const double each : {0.0, -0.0, 2.5, infinity}) numbers.push_back(line.constant(each));
        for (int k = 0; k < 400; ++k) numbers.push_back(next(seed % 2 == 0, is_double));
        for (std::uint32_t k = 0; k < results; ++k) stores.push_back({{arrays, k}, any()});
    }

    Id any() { return numbers[random() % 3 == 0 ? numbers.size() - 1 - random() % 3 : random() % numbers.size()]; }
    Id mask() {
        constexpr std::array relations{Relation::equal, Relation::greater, Relation::at_least};
        const Relation relation = relations[random() % 3];
        const Id a = any();
        return line.compare(random() % 2 == 0 ? relation : opposite(relation), a, any());
    }
    Id next(bool calls, bool is_double) {
        const Id a = any(), b = any(), c = any();
        const auto choice = random() % (calls ? 14 : 12);
        constexpr std::array arithmetic{Code::add, Code::subtract, Code::multiply, Code::divide};
        if (choice < 4) return line.add(arithmetic[choice], {a, b});
        if (choice < 8) return line.add(choice < 6 ? Code::fma : Code::fnma, {a, b, c});
        if (choice == 8) return line.add(Code::sqrt, {line.absolute(a)});
        if (choice == 9) return line.negate(a);
        if (choice == 10) return line.add(Code::bit_and, {mask(), a});
        if (choice == 11) return line.add(Code::select, {line.add(Code::bit_or, {mask(), mask()}), a, b});
        if (choice == 12 || !is_double) return line.call({.kernel = detail::Formulas::sub().best->value}, {a, b});
        return line.call({.plain = [](double x, double y, double z) { return x - y / z; }}, {a, b, c});
    }

    std::mt19937 random;
    StraightLine line;
    std::vector<Id> numbers;
    std::vector<Store> stores;
};

template <class T>
std::vector<T> interpret(const StraightLine& line, const std::function<T(Code, Address)>& load) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    std::vector<T> values(line.size());
    for (Id id = 1; id < line.size(); ++id) {
        const Instruction& step = line[id];
        const T a = values[step.in[0]], b = values[step.in[1]], c = values[step.in[2]];
        const Bits x = std::bit_cast<Bits>(a), y = std::bit_cast<Bits>(b);
        const auto is = [&](Relation relation, bool holds) {
            return static_cast<Relation>(step.detail) == (holds ? relation : opposite(relation));
        };
        const bool related =
            is(Relation::equal, a == b) || is(Relation::greater, a > b) || is(Relation::at_least, a >= b);
        values[id] = [&]() -> T {
            switch (step.code) {
                case Code::constant:
                    return static_cast<T>(std::bit_cast<double>(step.detail));
                case Code::add:
                    return a + b;
                case Code::subtract:
                    return a - b;
                case Code::multiply:
                    return a * b;
                case Code::divide:
                    return a / b;
                case Code::fma:
                    return std::fma(a, b, c);
                case Code::fnma:
                    return std::fma(-a, b, c);
                case Code::sqrt:
                    return std::sqrt(a);
                case Code::compare:
                    return std::bit_cast<T>(related ? ~Bits{0} : Bits{0});
                case Code::bit_and:
                    return std::bit_cast<T>(x & y);
                case Code::bit_or:
                    return std::bit_cast<T>(x | y);
                case Code::bit_xor:
                    return std::bit_cast<T>(x ^ y);
                case Code::and_not:
                    return std::bit_cast<T>(~x & y);
                case Code::select:
                    return x != 0 ? b : c;
                case Code::call:
                    return step.in[2] != 0 ? a - b / c : a - b;
                default:
                    return load(step.code, std::bit_cast<Address>(step.detail));
            }
        }();
    }
    return values;
}

/// No lanes stand for single numbers.
template <class T>
void check_program(unsigned seed, std::int64_t rows, std::int64_t lanes) {
    INFO("seed ", seed, ", ", lanes, " lanes of ", dtype_of<T>, " on ", instruction_set());
    RandomProgram program(seed, sizeof(T) == 8);
    const std::int64_t width = std::max<std::int64_t>(lanes, 1), row_size = results * width;
    const auto code = MachineCode::of(program.line, program.stores, {dtype_of<T>, lanes > 0, width});
    REQUIRE((code != nullptr) == MachineCode::is_available());
    if (!code) return;
    std::vector<std::vector<T>> memory(arrays + 1, std::vector<T>(rows * row_size));
    std::vector<Stream> streams;
    for (std::vector<T>& array : memory) {
        for (T& x : array)
            x = program.random() % 300 == 0 ? T(not_a_number) : T(static_cast<int>(program.random() % 41) - 20) / 7;
        streams.push_back({array.data(), row_size * static_cast<std::int64_t>(sizeof(T))});
    }
    lanes > 0 ? code->run(streams.data(), rows, lanes) : void(code->run(streams.data()));
    int wrong = 0;
    for (std::int64_t at = 0; at < rows * width; at += 1 + at % 7) {
        const std::int64_t row = at / width * row_size, lane = at % width;
        const std::vector<T> wanted = interpret<T>(program.line, [&](Code kind, Address from) {
            return memory[from.stream][row + (kind == Code::load ? from.offset * width + lane : from.offset)];
        });
        for (const auto& [to, value] : program.stores) {
            const T got = memory[arrays][row + to.offset * width + lane], want = wanted[value];
            wrong += (got == want && std::signbit(got) == std::signbit(want)) || (std::isnan(got) && std::isnan(want))
                         ? 0
                         : 1;
        }
    }
    CHECK(wrong == 0);
}

/// The bytes of the mappings without a file whose permissions start so.
std::size_t mapped_as(const std::string& permissions) {
    std::ifstream maps("/proc/self/maps");
    std::size_t total = 0;
    for (std::string line; std::getline(maps, line);) {
        if (line.find(' ' + permissions) == std::string::npos || line.find_first_of("/[") != std::string::npos)
            continue;
        total += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - std::stoull(line, nullptr, 16);
    }
    return total;
}

}  // namespace

TEST_CASE("generated code gives the bits of its instructions, for single numbers and in lanes") {
    on_each_instruction_set([] {
        for (unsigned seed = 0; seed < 24; ++seed) {
            const std::int64_t lanes = std::array{0, 0, 3, 16, 37, 300}[seed / 2 % 6], rows = lanes == 0 ? 1 : 5;
            check_program<float>(seed, rows, lanes);
            check_program<double>(seed, rows, lanes);
        }
    });
}

TEST_CASE("a guard lets through exactly the numbers for which its relation holds") {
    if (!MachineCode::is_available()) return;
    for (const double a : {1.0, 2.0, 3.0, not_a_number}) {
        for (const auto& [relation, holds] :
             {std::pair(Relation::equal, a == 2), {Relation::greater, a > 2}, {Relation::at_least, a >= 2}}) {
            for (const bool is_opposite : {false, true}) {
                StraightLine line;
                const Id x = line.load({});
                line.compare(is_opposite ? opposite(relation) : relation, x, line.constant(2), Code::guard);
                const Stream stream{&a};
                CHECK(MachineCode::of(line, {}, {})->run(&stream) == (holds != is_opposite));
            }
        }
    }
}

TEST_CASE("code is never writable and executable at once, and goes with its owner") {
    if (!MachineCode::is_available()) return;
    const std::size_t executable = mapped_as("r-x"), both = mapped_as("rwx");
    const RandomProgram program(1, true);
    auto code = MachineCode::of(program.line, program.stores, {});
    CHECK(mapped_as("r-x") > executable);
    CHECK(mapped_as("rwx") == both);
    code.reset();
    CHECK(mapped_as("r-x") == executable);
}
