#include <algorithm>
#include <atomic>
#include <bit>
#include <spool/detail/fail.hpp>
#include <spool/scalars/tape.hpp>

#include "sweep.hpp"
#include "tape_memory.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::int64_t greatest_limit = std::numeric_limits<std::int32_t>::max();
std::atomic<std::int64_t> chosen_limit = std::int64_t{1} << 28;

constinit thread_local TapeMemory* innermost = nullptr;
constinit thread_local TapeMemory* spares = nullptr;

/// A serial number beside the count of its zeros: a mark with more of the first's bits has a lower count, and so lacks
/// one of the count's. Threads draw the numbers in blocks, so that they seldom meet.
TapePlace new_mark() {
    constexpr std::uint32_t block = 64, serial_bits = 27;
    static std::atomic<std::uint32_t> drawn = 0;
    static constinit thread_local std::uint32_t next = 0;
    if (next % block == 0) next = drawn.fetch_add(block, std::memory_order_relaxed);
    const std::uint32_t serial = next++ % (1U << serial_bits);
    return TapePlace{(serial_bits - std::popcount(serial)) << serial_bits | serial} << 32;
}

TapeMemory* take_memory() {
    const auto limit = static_cast<std::size_t>(scalars::tape_limit());
    if (spares && spares->limit == limit) return std::exchange(spares, spares->next);
    static thread_local const struct AtExit {
        ~AtExit() { scalars::release_tape_memory(); }
    } at_exit;
    scalars::release_tape_memory();
    return new TapeMemory(limit);
}

void record_on(TapeMemory* memory) {
    innermost = memory;
    recorder = memory ? Recorder{memory->entries, memory->paused_at} : Recorder();
}

[[noreturn]] void fail_at_limit(const TapeMemory& memory, const char* things) {
    fail<MemoryError>("Tape: is full at ", memory.capacity, " ", things, "; ",
                      memory.capacity < memory.limit ? "the system refused the addresses for more"
                                                     : "scalars::set_tape_limit allows more");
}

}  // namespace

void detail::fail_to_record() {
    if (innermost) fail_at_limit(*innermost, "entries");
    fail<GraphError>("Real: this thread has no open tape, so the number is from one that has ended or from another ",
                     "thread; take its value() to use it as a constant");
}

namespace scalars {

Tape::Tape() : memory_(take_memory()) {
    memory_->mark = new_mark();
    memory_->thread = &recorder;
    memory_->paused_at = memory_->mark | memory_->capacity;
    memory_->variables.clear();
    memory_->swept.reset();
    memory_->next = innermost;
    if (innermost) innermost->paused_at = recorder.next;
    record_on(memory_);
}

Tape::~Tape() {
    TapeMemory** link = &innermost;
    while (*link && *link != memory_) link = &(*link)->next;
    if (!*link) return;  // Its own thread may still record there, so no other can free it.
    *link = memory_->next;
    if (link == &innermost) record_on(innermost);
    memory_->next = std::exchange(spares, memory_);
}

void Tape::check(const char* call, const Real& number) const {
    if (memory_->thread != &recorder) fail<GraphError>(call, ": the tape belongs to another thread");
    if (number.is_constant() || marks_of(number.place_) == memory_->mark) return;
    fail<GraphError>(call, ": the number ", number.value_, " depends on another tape: one that has ended, one around ",
                     "this one, or another thread's; take a number's value() to use it as a constant");
}

TapePlace Tape::add_variables(std::span<const double> values) {
    check("Tape::variable");
    if (memory_ != innermost) fail<GraphError>("Tape::variable: a later tape is open on this thread");
    std::vector<double>& known = memory_->variables;
    if (values.size() > memory_->capacity - known.size()) fail_at_limit(*memory_, "variables");
    known.insert(known.end(), values.begin(), values.end());
    return memory_->mark + memory_->first_variable() + known.size() - values.size();
}

Real Tape::variable(double value) { return {value, 1, add_variables({&value, 1})}; }

std::vector<Real> Tape::variables(std::span<const double> values) {
    TapePlace place = add_variables(values);
    std::vector<Real> made;
    made.reserve(values.size());
    for (const double value : values) made.push_back({value, 1, place++});
    return made;
}

void Tape::backward(const Real& output) {
    check("Tape::backward", output);
    double* const adjoints = memory_->adjoints;
    const std::size_t end = memory_->first_variable();
    memory_->swept = memory_->variables.size();
    std::fill_n(adjoints + end, *memory_->swept, 0.0);
    if (output.is_constant()) return;
    adjoints[index_of(output.place_)] += output.slope_;
    sweep_backward(memory_->entries, adjoints, index_of(output.place_), end);
}

double Tape::grad(const Real& variable) const {
    check("Tape::grad", variable);
    const std::size_t nth = index_of(variable.place_) - memory_->first_variable();
    const auto bits = [](double x) { return std::bit_cast<std::uint64_t>(x); };
    if (nth >= memory_->variables.size() || variable.slope_ != 1 ||
        bits(variable.value_) != bits(memory_->variables[nth])) {
        fail<GraphError>("Tape::grad: the number ", variable.value_, " is not a variable; only those keep a gradient");
    }
    if (!memory_->swept) fail<GraphError>("Tape::grad: there is no gradient before backward");
    return nth < *memory_->swept ? memory_->adjoints[index_of(variable.place_)] : 0;
}

std::vector<double> Tape::grads() const {
    check("Tape::grads");
    if (!memory_->swept) fail<GraphError>("Tape::grads: there is no gradient before backward");
    const double* const first = memory_->adjoints + memory_->first_variable();
    std::vector<double> all(first, first + *memory_->swept);
    all.resize(memory_->variables.size());
    return all;
}

std::int64_t Tape::size() const {
    check("Tape::size");
    return static_cast<std::int64_t>(memory_->capacity) -
           index_of(memory_ == innermost ? recorder.next : memory_->paused_at);
}

void set_tape_limit(std::int64_t entries) {
    if (entries < 1 || entries > greatest_limit) {
        fail("set_tape_limit: the limit must be from 1 to ", greatest_limit, ", not ", entries);
    }
    chosen_limit = entries;
}

std::int64_t tape_limit() { return chosen_limit; }

void release_tape_memory() {
    while (spares) delete std::exchange(spares, spares->next);
}

Real record(double value, std::span<const Partial> partials) {
    if (partials.empty()) return value;
    Real result = Real::chain(value, partials[0].input, partials[0].derivative);
    for (const auto& [input, derivative] : partials.subspan(1))
        result = Real::chain(value, result, 1, input, derivative);
    return result;
}

}  // namespace scalars
}  // namespace spool
