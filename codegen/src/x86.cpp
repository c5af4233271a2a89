// Encodes steps for x86-64, with Xbyak. Single numbers get one straight run of code. Lanes get a loop over rows, around
// one over whole vectors and one over the lanes that are left. A call ends those loops, so that its kernel gets many
// elements at once; slots are then arrays, and a run goes block by block.
#include <spool/detail/straight_line.hpp>

#if defined(__x86_64__)
#include <sys/mman.h>

#define Xbyak SpoolXbyak  // A program may hold another version of it.
#define XBYAK_NO_OP_NAMES
#include <xbyak/xbyak.h>

#include <deque>
#include <spool/detail/pool.hpp>
#include <spool/threads.hpp>

#include "registers.hpp"

namespace spool::detail::codegen {
namespace {

/// What generated code is given. Lanes are counted in bytes, and `slots` is where lane 0 of the first row would lie.
struct Block {
    const Stream* streams;
    std::byte* slots;
    std::int64_t first_row = 0, end_row = 1, begin = 0, width = 0, elements = 1;
    std::int64_t last_vector = 0, last_masked = 0, last = 0;  ///< Where each stage may still start.
    std::int64_t all_bits = -1;
};

struct KernelCall {
    Callee callee;
    DType dtype;
    std::array<std::int64_t, 4> in;  ///< In bytes from the first slot.
    std::int64_t out;

    static void run(const KernelCall* call, const Block* block) noexcept {
        std::byte* const slots = block->slots + block->begin;
        const Callee& callee = call->callee;
        MapChunk chunk{call->dtype, block->elements, {}, {}, callee.context.data()};
        for (std::size_t k = 0; k < max_map_inputs; ++k) chunk.in[k] = slots + call->in[callee.reads[k]];
        chunk.out[callee.output] = slots + call->out;
        if (callee.kernel) return callee.kernel(chunk);
        const auto at = [&](int k, std::int64_t i) { return static_cast<const double*>(chunk.in[k])[i]; };
        for (std::int64_t i = 0; i < chunk.count; ++i)
            static_cast<double*>(chunk.out[0])[i] = callee.plain(at(0, i), at(1, i), at(2, i));
    }
};

int vector_bytes_in_use() {
    const std::string set = instruction_set();
    return set == "AVX3" ? 64 : set == "AVX2" ? 32 : 0;
}

/// Memory that is writable until it is sealed, and executable only then.
class CodePages {
public:
    explicit CodePages(std::size_t bytes)
        : size(bytes), data(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
        if (data == MAP_FAILED) throw std::bad_alloc();
    }
    CodePages(const CodePages&) = delete;
    CodePages& operator=(const CodePages&) = delete;
    ~CodePages() { munmap(data, size); }

    [[nodiscard]] bool seal() const { return mprotect(data, size, PROT_READ | PROT_EXEC) == 0; }

    const std::size_t size;
    void* const data;
};

class Encoded final : public MachineCode {
public:
    Encoded(const Allocation& allocation, const Target& wanted, int width)
        : pages(1024 + (wanted.in_lanes ? 576 : 96) * allocation.steps.size()), target(wanted), vector_bytes(width) {
        const auto is_call = [](const Step& step) { return step.code == Code::call; };
        if (target.in_lanes && std::ranges::any_of(allocation.steps, is_call)) {
            const std::int64_t first_cache = 24576;
            block_bytes = std::clamp<std::int64_t>(first_cache / allocation.slots / 256 * 256, 256, 4096);
        }
        slot_bytes = !target.in_lanes ? element_bytes : block_bytes + 64;  // Slots start in different cache sets.
        frame_bytes = slot_bytes * allocation.slots;
    }

    bool run(const Stream* streams) const override {
        return with_slots([&](std::byte* slots) { return enter({streams, slots}); });
    }

    void run(const Stream* streams, std::int64_t rows, std::int64_t lanes) const override {
        const std::int64_t bytes = lanes * element_bytes;
        if (bytes == 0) return;
        const std::int64_t width = block_bytes == 0 ? bytes : std::min(bytes, block_bytes);
        const std::int64_t height = block_bytes == 0 ? rows : block_bytes / width;
        with_slots([&](std::byte* slots) {
            for (std::int64_t row = 0; row < rows; row += height) {
                for (std::int64_t begin = 0; begin < bytes; begin += width) {
                    const std::int64_t end = std::min(bytes, begin + width), end_row = std::min(rows, row + height);
                    enter({streams, block_bytes == 0 ? slots : slots - begin, row, end_row, begin, end - begin,
                           (end_row - row) * (end - begin) / element_bytes, end - vector_bytes, end - 2 * element_bytes,
                           end - element_bytes});
                }
            }
            return true;
        });
    }

    CodePages pages;
    const Target target;
    const int vector_bytes;
    const std::int64_t element_bytes = target.dtype == DType::f32 ? 4 : 8;
    std::int64_t block_bytes = 0;  ///< 0 if a slot holds one vector or one number.
    std::int64_t slot_bytes, frame_bytes;
    std::deque<KernelCall> calls;
    bool (*entry)(const Block*) = nullptr;

private:
    // Sanitizers look for a header before a function, which generated code does not have.
    __attribute__((no_sanitize("undefined"))) bool enter(const Block& block) const { return entry(&block); }

    bool with_slots(const auto& body) const {
        alignas(64) std::byte on_stack[32768];
        if (frame_bytes <= std::ssize(on_stack)) return body(on_stack);
        return body(Scratch<std::byte>(frame_bytes).data());
    }
};

// Calls an instruction in its form for floats or doubles, and for one number or a vector.
#define SPOOL_PACKED(name, ...) (is_single_ ? name##ps(__VA_ARGS__) : name##pd(__VA_ARGS__))
#define SPOOL_SCALAR(name, ...) (is_single_ ? name##ss(__VA_ARGS__) : name##sd(__VA_ARGS__))
#define SPOOL_TYPED(name, ...) (is_vector_ ? SPOOL_PACKED(name, __VA_ARGS__) : SPOOL_SCALAR(name, __VA_ARGS__))
#define SPOOL_FIELD(name) ptr[block_ + offsetof(Block, name)]

class Encoder : Xbyak::CodeGenerator {
public:
    Encoder(Encoded& code, const StraightLine& line)
        : CodeGenerator(code.pages.size, code.pages.data), code_(code), line_(line) {
        for (int number = 0; number < 32; ++number) {
            registers_[0][number] = Xbyak::Xmm(number);
            registers_[1][number] = has_masks_ ? Xbyak::Xmm(Xbyak::Zmm(number)) : Xbyak::Xmm(Xbyak::Ymm(number));
        }
    }

    void encode(const Allocation& allocation) {
        const std::array saved{slots_, constants_, block_, lane_, row_, streams_, rax};  // Seven align the stack.
        const auto leave = [&](int result) {
            for (auto each = saved.rbegin(); each != saved.rend(); ++each) pop(*each);
            mov(eax, result), vzeroupper(), ret();
        };
        const std::uint8_t* const pool = getCurr();
        for (const double number : allocation.constants) {
            for (std::int64_t at = 0; at < constant_bytes_; at += code_.element_bytes)
                is_single_ ? dd(std::bit_cast<std::uint32_t>(static_cast<float>(number)))
                           : dq(std::bit_cast<std::uint64_t>(number));
        }
        failure_ = getCurr();
        leave(0);
        code_.entry = getCurr<bool (*)(const Block*)>();
        for (const Xbyak::Reg64& each : saved) push(each);
        mov(block_, rdi), mov(streams_, SPOOL_FIELD(streams)), mov(slots_, SPOOL_FIELD(slots));
        mov(constants_, reinterpret_cast<std::uintptr_t>(pool));
        for (std::span<const Step> rest = allocation.steps; !rest.empty();) {
            const std::span stage(rest.begin(), std::ranges::find(rest, Code::call, &Step::code));
            pointed_.fill(-1);
            code_.target.in_lanes ? loops(stage) : straight(stage);
            if (stage.size() == rest.size()) break;
            call_out(rest[stage.size()]);
            rest = rest.subspan(stage.size() + 1);
        }
        leave(1);
    }

private:
    enum class Stage : std::uint8_t { whole, masked, single };

    void straight(std::span<const Step> steps) {
        for (const Step& step : steps) instruction(step);
    }

    void loops(std::span<const Step> steps) {
        if (steps.empty()) return;
        mov(row_, SPOOL_FIELD(first_row)), mov(slots_, SPOOL_FIELD(slots));
        const std::uint8_t* const next_row = getCurr();
        for (const Step& step : steps) {
            for (const Place& place : {step.to, step.in[0], step.in[1], step.in[2]}) {
                if (place.kind >= Place::stream && pointed_.back() < 0) pointer_to(place.array);
            }
        }
        mov(lane_, SPOOL_FIELD(begin));
        for (const Stage stage : {Stage::whole, Stage::masked, Stage::single}) {
            if (stage == Stage::masked && !has_masks_) continue;
            is_vector_ = stage != Stage::single, is_masked_ = stage == Stage::masked;
            Xbyak::Label body, done;
            const Xbyak::Address limit = stage == Stage::whole ? SPOOL_FIELD(last_vector)
                                         : is_masked_          ? SPOOL_FIELD(last_masked)
                                                               : SPOOL_FIELD(last);
            cmp(lane_, limit), jg(done, T_NEAR);
            L(body);
            if (is_masked_) {
                mov(rax, SPOOL_FIELD(last)), sub(rax, lane_), shr(eax, is_single_ ? 2 : 3), inc(eax);
                bzhi(eax, SPOOL_FIELD(all_bits), eax), kmovw(k2, eax);
            }
            straight(steps);
            add(lane_, is_vector_ ? code_.vector_bytes : static_cast<int>(code_.element_bytes));
            if (!is_masked_) cmp(lane_, limit), jle(body);
            L(done);
        }
        if (code_.block_bytes != 0) add(slots_, SPOOL_FIELD(width));
        inc(row_), cmp(row_, SPOOL_FIELD(end_row)), jl(next_row);
    }

    void call_out(const Step& step) {
        const Callee& callee = line_.callees()[step.detail];
        if (is_plain_call(callee, code_.target)) {
            for (int k = 0; k < 3 && step.in[k].kind != Place::none; ++k) move(Xbyak::Xmm(k), step.in[k]);
            mov(rax, step.to.index == 0 ? reinterpret_cast<std::uintptr_t>(callee.plain)
                                        : reinterpret_cast<std::uintptr_t>(callee.with_twin));
        } else {
            KernelCall& site = code_.calls.emplace_back(callee, code_.target.dtype);
            for (int k = 0; k < 4; ++k)
                site.in[k] = step.in[step.in[k].kind == Place::none ? 0 : k].index * code_.slot_bytes;
            site.out = step.to.index * code_.slot_bytes;
            mov(rdi, reinterpret_cast<std::uintptr_t>(&site)), mov(rsi, block_), vzeroupper();
            mov(rax, reinterpret_cast<std::uintptr_t>(&KernelCall::run));
        }
        call(rax);
    }

    /// The first streams of a stage keep a register each. The others share one.
    Xbyak::Reg64 pointer_to(std::int64_t stream) {
        const std::array pointers{rsi, rdi, rdx, rcx, r8, r9, r10, r11};
        const auto found =
            std::ranges::find_if(pointed_, [&](std::int64_t held) { return held == stream || held < 0; });
        const Xbyak::Reg64 reg = found == pointed_.end() ? rax : pointers[found - pointed_.begin()];
        if (found != pointed_.end() && std::exchange(*found, stream) == stream) return reg;
        const Xbyak::RegExp entry = streams_ + stream * sizeof(Stream);
        if (!code_.target.in_lanes) return mov(reg, ptr[entry]), reg;
        mov(reg, row_), imul(reg, ptr[entry + offsetof(Stream, row_bytes)]), add(reg, ptr[entry]);
        return reg;
    }

    Xbyak::Address address(Place place) {
        if (place.kind == Place::constant) return ptr[constants_ + place.index * constant_bytes_];
        if (place.kind == Place::shared) return ptr[pointer_to(place.array) + place.index * code_.element_bytes];
        const bool is_slot = place.kind == Place::slot;
        const Xbyak::RegExp first =
            is_slot ? slots_ + place.index * code_.slot_bytes
                    : pointer_to(place.array) + place.index * code_.target.spacing * code_.element_bytes;
        return ptr[(is_slot ? code_.block_bytes != 0 : code_.target.in_lanes) ? first + lane_ : first];
    }

    /// Any register will do for a place that is none.
    [[nodiscard]] const Xbyak::Xmm& reg(Place place) const { return registers_[is_vector_ ? 1 : 0][place.index % 32]; }

    /// With AVX-512, the lanes that are left are one more vector, which touches no memory beyond them.
    [[nodiscard]] Xbyak::Xmm masked(const Xbyak::Xmm& to) const { return is_masked_ ? to | k2 | T_z : to; }

    void move(const Xbyak::Xmm& to, Place from) {
        if (from.kind == Place::reg) return to.getIdx() == reg(from).getIdx() ? void() : vmovaps(to, reg(from));
        if (!is_vector_) return SPOOL_SCALAR(vmov, to, address(from));
        if (from.kind != Place::shared) return SPOOL_PACKED(vmovu, masked(to), address(from));
        const Xbyak::Ymm wide(to.getIdx(), to.getKind(), static_cast<int>(to.getBit()));
        SPOOL_SCALAR(vbroadcast, wide, address(from));
    }

    void guard(Relation relation) {
        switch (relation) {
            case Relation::equal:
                return jne(failure_), jp(failure_);
            case Relation::unequal:
                return db(0x7A), db(6), je(failure_);  // On parity, skip the jump.
            case Relation::greater:
                return jbe(failure_);
            case Relation::not_greater:
                return ja(failure_);
            case Relation::at_least:
                return jb(failure_);
            case Relation::not_at_least:
                return jae(failure_);
        }
    }

    void instruction(const Step& step) {
        if (step.code == Code::load) return move(reg(step.to), step.in[0]);
        if (step.code == Code::store)
            return is_vector_
                       ? SPOOL_PACKED(vmovu, is_masked_ ? address(step.to) | k2 : address(step.to), reg(step.in[0]))
                       : SPOOL_SCALAR(vmov, address(step.to), reg(step.in[0]));
        const auto in_memory = std::ranges::find_if(step.in, [](Place each) { return each.kind > Place::reg; });
        const Xbyak::Xmm to = step.code <= Code::fnma ? masked(reg(step.to)) : reg(step.to);
        const Xbyak::Xmm &a = reg(step.in[0]), &second = reg(step.in[1]), &third = reg(step.in[2]);
        const Xbyak::Address memory = in_memory == step.in.end() ? unused_ : address(*in_memory);
        const auto either = [&](int k, const Xbyak::Operand& held) -> const Xbyak::Operand& {
            return step.in[k].kind == Place::reg ? held : memory;
        };
        const Xbyak::Operand &b = either(1, second), &c = either(2, third);
        const bool keeps_third = &c == &memory || third.getIdx() != to.getIdx();
        const auto predicate = static_cast<std::uint8_t>(step.detail);
        switch (step.code) {
            case Code::add:
                return SPOOL_TYPED(vadd, to, a, b);
            case Code::subtract:
                return SPOOL_TYPED(vsub, to, a, b);
            case Code::multiply:
                return SPOOL_TYPED(vmul, to, a, b);
            case Code::divide:
                return SPOOL_TYPED(vdiv, to, a, b);
            case Code::fma:
                if (!keeps_third) return SPOOL_TYPED(vfmadd231, to, a, b);
                return &b == &memory ? SPOOL_TYPED(vfmadd132, to, third, b) : SPOOL_TYPED(vfmadd213, to, second, c);
            case Code::fnma:
                if (!keeps_third) return SPOOL_TYPED(vfnmadd231, to, a, b);
                return &b == &memory ? SPOOL_TYPED(vfnmadd132, to, third, b) : SPOOL_TYPED(vfnmadd213, to, second, c);
            case Code::sqrt:
                return is_vector_ ? SPOOL_PACKED(vsqrt, to, a) : SPOOL_SCALAR(vsqrt, to, a, a);
            case Code::bit_and:
                return vandps(to, a, b);
            case Code::bit_or:
                return vorps(to, a, b);
            case Code::bit_xor:
                return vxorps(to, a, b);
            case Code::and_not:
                return vandnps(to, a, b);
            case Code::guard:
                return SPOOL_SCALAR(vucomi, a, b), guard(static_cast<Relation>(predicate));
            case Code::compare:
                if (!has_masks_) return SPOOL_TYPED(vcmp, to, a, b, predicate);
                return SPOOL_TYPED(vcmp, is_masked_ ? k1 | k2 : k1, a, b, predicate),
                       is_single_ ? vpmovm2d(to, k1) : vpmovm2q(to, k1);
            default:
                if (!has_masks_) return vblendvps(to, third, second, a);
                return vpmovd2m(k1, a), vblendmps(to | k1, third, second);
        }
    }

    Encoded& code_;
    const StraightLine& line_;
    const Xbyak::Reg64 slots_ = rbx, constants_ = rbp, block_ = r12, lane_ = r13, row_ = r14, streams_ = r15;
    const bool is_single_ = code_.target.dtype == DType::f32, has_masks_ = code_.vector_bytes == 64;
    const std::int64_t constant_bytes_ = code_.target.in_lanes ? code_.vector_bytes : code_.element_bytes;
    const Xbyak::Address unused_ = ptr[rax];
    std::array<std::array<Xbyak::Xmm, 32>, 2> registers_;
    bool is_vector_ = false, is_masked_ = false;
    std::array<std::int64_t, 8> pointed_{};
    const void* failure_ = nullptr;
};

}  // namespace

bool MachineCode::is_available() { return vector_bytes_in_use() != 0 && CodePages(1).seal(); }

std::unique_ptr<const MachineCode> MachineCode::of(const StraightLine& line, std::vector<Store> stores, Target target) {
    const int vector_bytes = vector_bytes_in_use();
    if (vector_bytes == 0) return nullptr;
    const Allocation allocation = allocate_registers(line, std::move(stores), target, vector_bytes / 2);
    auto code = std::make_unique<Encoded>(allocation, target, vector_bytes);
    Encoder(*code, line).encode(allocation);
    return code->pages.seal() ? std::move(code) : nullptr;
}

}  // namespace spool::detail::codegen
#else
namespace spool::detail::codegen {

bool MachineCode::is_available() { return false; }
std::unique_ptr<const MachineCode> MachineCode::of(const StraightLine&, std::vector<Store>, Target) { return nullptr; }

}  // namespace spool::detail::codegen
#endif
