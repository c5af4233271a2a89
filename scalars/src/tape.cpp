#include <sys/mman.h>
#include <atomic>
#include <bit>
#include <spool/scalars/tape.hpp>

#include "tape_memory.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::int64_t greatest_limit = std::numeric_limits<std::int32_t>::max();
std::atomic<std::int64_t> chosen_limit = std::int64_t{1} << 28;

constinit thread_local TapeMemory* innermost = nullptr;
constinit thread_local TapeMemory* spares = nullptr;

TapeMemory* take_memory() {
    if (spares) return std::exchange(spares, spares->next);
    static thread_local const struct AtExit {
        ~AtExit() { scalars::release_tape_memory(); }
    } at_exit;
    return new TapeMemory;
}

/// The last index that the limit allows, plus one.
std::size_t most_for(const TapeMemory& memory) { return 1 + memory.variables.size() + memory.limit; }

void record_on(TapeMemory* memory, TapePlace next) {
    innermost = memory;
    if (!memory) return void(recorder = {});
    const std::size_t room = std::min(memory->entries.size() / sizeof(TapeEntry), most_for(*memory));
    recorder = {memory->entries.as<TapeEntry>(), next, std::max(index_of(next), static_cast<std::uint32_t>(room))};
}

}  // namespace

/// A serial number beside the count of its zeros: a mark with more of the first's bits has a lower count, and so lacks
/// one of the count's. Threads draw the numbers in blocks, so that they seldom meet.
TapePlace detail::new_mark() {
    constexpr std::uint32_t block = 64, serial_bits = 27;
    static std::atomic<std::uint32_t> drawn = 0;
    static constinit thread_local std::uint32_t next = 0;
    if (next % block == 0) next = drawn.fetch_add(block, std::memory_order_relaxed);
    const std::uint32_t serial = next++ % (1U << serial_bits);
    return TapePlace{(serial_bits - std::popcount(serial)) << serial_bits | serial} << 32;
}

Pages::~Pages() {
    if (start_) munmap(start_, size_);
}

void Pages::grow(std::size_t bytes) {
    constexpr std::size_t unit = std::size_t{1} << 16, huge_page = std::size_t{2} << 20;
    // A large array grows by an eighth, so that it leaves addresses for the rest of the program.
    const std::size_t generous = size_ + (size_ < 32 * huge_page ? size_ : size_ / 8);
    for (const std::size_t wanted : {std::max(bytes, generous), bytes}) {
        const std::size_t step = wanted < huge_page ? unit : huge_page, size = (wanted + step - 1) / step * step;
        void* const start = start_ ? mremap(start_, size_, size, MREMAP_MAYMOVE)
                                   : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) continue;
        start_ = start;
        size_ = size;
        if (size >= huge_page) madvise(start, size, MADV_HUGEPAGE);  // A long tape is a fifth faster on those.
        return;
    }
    fail<MemoryError>("Tape: the system refused ", bytes, " bytes; scalars::iterate and apply_rows need less");
}

SparePages::SparePages() : memory_(take_memory()), pages_(&memory_->entries) {}
SparePages::~SparePages() { memory_->next = std::exchange(spares, memory_); }

TapeMemory* detail::innermost_tape() { return innermost; }

void detail::grow_tape() {
    if (!innermost) fail_without_tape();
    const std::size_t wanted = index_of(recorder.next) + std::size_t{1};
    if (wanted > most_for(*innermost)) fail_at_limit(static_cast<std::int64_t>(innermost->limit), "entries");
    innermost->entries.reserve(wanted * sizeof(TapeEntry));
    record_on(innermost, recorder.next);
}

void detail::fail_without_tape() {
    fail<GraphError>("Real: this thread has no open tape, so the number is from one that has ended or from another ",
                     "thread; take its value() to use it as a constant");
}

void detail::fail_on_foreign(const char* call, double number) {
    fail<GraphError>(call, ": the number ", number,
                     " depends on another tape: one that has ended, one around this one, ",
                     "or another thread's; take a number's value() to use it as a constant");
}

void detail::fail_at_limit(std::int64_t limit, const char* things) {
    fail<MemoryError>("Tape: is full at ", limit, " ", things, "; scalars::set_tape_limit allows more");
}

std::size_t TapeMemory::end() const { return index_of(this == innermost ? recorder.next : paused_at); }

TapePlace TapeMemory::add_block(TapeBlock block) {
    const TapePlace first = recorder.next;
    block.first = index_of(first);
    if (block.first + block.size > most_for(*this)) fail_at_limit(static_cast<std::int64_t>(limit), "entries");
    record_on(this, first + block.size);
    blocks.list.push_back(std::move(block));
    return first;
}

TapePlace TapeMemory::add_variables(std::span<const double> values) {
    check("Tape::variable");
    if (this != innermost) fail<GraphError>("Tape::variable: a later tape is open on this thread");
    const std::size_t known = variables.size();
    if (values.size() > limit - known) fail_at_limit(static_cast<std::int64_t>(limit), "variables");
    variables.insert(variables.end(), values.begin(), values.end());
    const TapePlace first = recorder.next;
    TapeBlock* const last = blocks.list.empty() ? nullptr : &blocks.list.back();
    if (!last || last->kind != TapeBlock::Kind::variables || last->first + last->size != index_of(first))
        return add_block({TapeBlock::Kind::variables, 0, values.size(), known});
    last->size += values.size();
    record_on(this, first + values.size());
    return first;
}

void TapeMemory::rewind(std::size_t index, std::size_t kept_blocks) {
    blocks.keep(kept_blocks);
    record_on(this, mark | index);
}

double* TapeMemory::zeros(std::size_t lanes) {
    adjoints.reserve(end() * lanes * sizeof(double));
    return adjoints.as<double>();
}

void TapeMemory::check(const char* call, const scalars::Real& number) const {
    if (thread != &recorder) fail<GraphError>(call, ": the tape belongs to another thread");
    if (!number.is_constant() && marks_of(TapeAccess::place(number)) != mark) fail_on_foreign(call, number.value());
}

void TapeMemory::pull_back(std::span<const scalars::Real> outputs, std::span<const double> seeds, std::size_t first) {
    double* const sums = zeros();
    TapeView tape{entries.as<TapeEntry>(), &blocks, 1};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        const std::size_t index = index_of(TapeAccess::place(outputs[i]));
        if (index != 0) sums[index] += flow(seeds[i], TapeAccess::slope(outputs[i]));
        tape.end = std::max(tape.end, index + 1);
    }
    try {
        sweep_backward(tape, sums, first);
    } catch (...) {
        std::fill_n(sums, end(), 0.0);
        throw;
    }
}

void TapeMemory::collect() {
    grads.clear();
    for (const TapeBlock& block : blocks.list) {
        if (grads.size() == variables.size()) break;
        if (block.kind != TapeBlock::Kind::variables) continue;
        double* const first = adjoints.as<double>() + block.first;
        grads.insert(grads.end(), first, first + block.size);
        std::fill_n(first, block.size, 0.0);
    }
    is_swept = true;
}

namespace scalars {

Tape::Tape() : memory_(take_memory()) {
    memory_->mark = new_mark();
    memory_->limit = static_cast<std::size_t>(tape_limit());
    memory_->recorded = Recorded::everything;
    memory_->thread = &recorder;
    memory_->variables.clear();
    memory_->is_swept = false;
    memory_->next = innermost;
    if (innermost) innermost->paused_at = recorder.next;
    record_on(memory_, memory_->mark | 1);
}

Tape::~Tape() {
    TapeMemory** link = &innermost;
    while (*link && *link != memory_) link = &(*link)->next;
    if (!*link) return;  // Its own thread may still record there, so no other can free it.
    *link = memory_->next;
    if (link == &innermost) record_on(innermost, innermost ? innermost->paused_at : 0);
    memory_->blocks.keep(0);
    memory_->next = std::exchange(spares, memory_);
}

Real Tape::variable(double value) { return TapeAccess::number(value, memory_->add_variables({&value, 1})); }

std::vector<Real> Tape::variables(std::span<const double> values) {
    TapePlace place = memory_->add_variables(values);
    std::vector<Real> made;
    made.reserve(values.size());
    for (const double value : values) made.push_back(TapeAccess::number(value, place++));
    return made;
}

void Tape::backward(const Real& output) {
    memory_->check("Tape::backward", output);
    constexpr double seed = 1;
    memory_->pull_back({&output, 1}, {&seed, 1});
    memory_->collect();
}

double Tape::grad(const Real& variable) const {
    memory_->check("Tape::grad", variable);
    const std::size_t index = index_of(TapeAccess::place(variable));
    const auto after = std::ranges::upper_bound(memory_->blocks.list, index, {}, &TapeBlock::first);
    const TapeBlock* const block = after == memory_->blocks.list.begin() ? nullptr : &after[-1];
    const bool is_among = block && block->kind == TapeBlock::Kind::variables && index < block->first + block->size;
    const std::size_t nth = is_among ? block->operands + index - block->first : 0;
    const auto bits = [](double x) { return std::bit_cast<std::uint64_t>(x); };
    if (!is_among || TapeAccess::slope(variable) != 1 || bits(variable.value()) != bits(memory_->variables[nth]))
        fail<GraphError>("Tape::grad: the number ", variable.value(), " is not a variable; only those keep a gradient");
    if (!memory_->is_swept) fail<GraphError>("Tape::grad: there is no gradient before backward");
    return nth < memory_->grads.size() ? memory_->grads[nth] : 0;
}

std::vector<double> Tape::grads() const {
    memory_->check("Tape::grads");
    if (!memory_->is_swept) fail<GraphError>("Tape::grads: there is no gradient before backward");
    std::vector<double> all = memory_->grads;
    all.resize(memory_->variables.size());
    return all;
}

std::int64_t Tape::size() const {
    memory_->check("Tape::size");
    return static_cast<std::int64_t>(memory_->end() - 1 - memory_->variables.size());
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
    Real result = value;
    for (const auto& [input, derivative] : partials) result = Real::chain(value, result, 1, input, derivative);
    return result;
}

}  // namespace scalars
}  // namespace spool
