// Drops dead code, and gives each register to the value that is needed soonest. Inputs and constants are read where
// they are used, and never spilled. A call takes all registers.
#include "registers.hpp"

#include <algorithm>

namespace spool::detail::codegen {
namespace {

constexpr std::uint32_t never = 0xFFFFFFFF;

bool is_read(Code code) { return code <= Code::load_shared; }

struct Use {
    Id id;
    Code code;
    std::array<Id, 4> in;
    std::array<std::uint32_t, 4> next;  ///< When each operand is used again, counted from the end of the program.
};

class Allocator {
public:
    Allocator(const StraightLine& line, std::vector<Store> stores, const Target& target, int registers)
        : line_(line),
          target_(target),
          stores_(std::move(stores)),
          values_(line.size()),
          held_(registers),
          needed_at_(registers),
          free_(~0U >> (32 - registers)) {}

    Allocation run() {
        const std::vector<Use> uses = live_code();
        result_.steps.reserve(uses.size() * 2);
        for (now_ = static_cast<std::uint32_t>(uses.size()); now_-- > 0;)
            now_ > 0 && place_twins(uses[now_], uses[now_ - 1]) ? void(--now_) : place(uses[now_]);
        return std::move(result_);
    }

private:
    struct Value {
        std::uint32_t next = never;
        int reg = -1;
        Place home;
    };

    /// The live instructions from the last to the first. Each store follows its value at once.
    std::vector<Use> live_code() {
        std::ranges::stable_sort(stores_, {}, &Store::value);
        std::vector<Use> uses;
        uses.reserve(line_.size() + stores_.size());
        const auto keep = [&](Use use) {
            for (int k = 0; k < 4; ++k) use.next[k] = values_[use.in[k]].next;
            for (const Id id : use.in) values_[id].next = static_cast<std::uint32_t>(uses.size());
            uses.push_back(use);
        };
        auto store = static_cast<Id>(stores_.size());
        for (Id id = line_.size() - 1; id > 0; --id) {
            while (store > 0 && stores_[store - 1].value == id) keep({--store, Code::store, {id}, {}});
            const Instruction& each = line_[id];
            const bool is_live = each.code == Code::guard ? !target_.in_lanes : values_[id].next != never;
            if (is_live && !is_read(each.code)) keep({id, each.code, each.in, {}});
        }
        return uses;
    }

    static Place in_register(int number) { return {Place::reg, 0, static_cast<std::uint32_t>(number)}; }

    void move(Place to, Place from) {
        result_.steps.push_back({to.kind == Place::reg ? Code::load : Code::store, 0, to, {from}});
    }

    Place new_slot() {
        if (free_slots_.empty()) return {Place::slot, 0, result_.slots++};
        const Place slot = free_slots_.back();
        free_slots_.pop_back();
        return slot;
    }

    /// Where the value lies in memory. One that is only in a register is written out.
    Place home_of(Id id) {
        Value& value = values_[id];
        if (value.home.kind != Place::none) return value.home;
        const auto& [code, in, detail] = line_[id];
        if (code == Code::constant) {
            result_.constants.push_back(std::bit_cast<double>(detail));
            return value.home = {Place::constant, 0, static_cast<std::uint32_t>(result_.constants.size() - 1)};
        }
        const auto [stream, offset] = std::bit_cast<Address>(detail);
        if (is_read(code))
            return value.home = {code == Code::load ? Place::stream : Place::shared, static_cast<std::uint16_t>(stream),
                                 offset};
        move(value.home = new_slot(), in_register(value.reg));
        return value.home;
    }

    Place place_of(Id id) { return values_[id].reg >= 0 ? in_register(values_[id].reg) : home_of(id); }

    void evict(int reg) {
        if (held_[reg] == 0) return;
        home_of(held_[reg]);
        release(reg);
    }

    /// Low registers have shorter encodings. The present step's operands are needed soonest, so they stay.
    int free_register() {
        if (free_ == 0) evict(static_cast<int>(std::ranges::min_element(needed_at_) - needed_at_.begin()));
        return std::countr_zero(free_);
    }

    void hold(Id id, int reg) {
        held_[reg] = id;
        needed_at_[reg] = values_[id].next;
        values_[id].reg = reg;
        free_ &= ~(1U << reg);
    }
    void release(int reg) { values_[std::exchange(held_[reg], 0)].reg = -1, free_ |= 1U << reg; }

    void fetch(Id id) {
        if (values_[id].reg >= 0) return;
        const int reg = free_register();
        move(in_register(reg), home_of(id));
        hold(id, reg);
    }

    /// Passes the step: what it was the last to use gives up its register and its slot.
    void retire(const Use& use) {
        for (int k = 0; k < 4 && use.in[k] != 0; ++k) {
            Value& value = values_[use.in[k]];
            value.next = use.next[k];
            if (value.reg >= 0) needed_at_[value.reg] = value.next;
            if (value.next != never) continue;
            if (value.reg >= 0) release(value.reg);
            if (value.home.kind == Place::slot) free_slots_.push_back(std::exchange(value.home, {}));
        }
    }

    void place_call(const Use& use, Step& step) {
        const bool is_plain = is_plain_call(line_.callees()[step.detail], target_);
        for (int k = 0; k < 4 && use.in[k] != 0; ++k) {
            const Id id = use.in[k];
            if (!is_plain && is_read(line_[id].code) && values_[id].home.kind != Place::slot) {
                fetch(id);
                move(values_[id].home = new_slot(), in_register(values_[id].reg));
            }
            step.in[k] = is_plain && k == 0 ? place_of(id) : home_of(id);
        }
        // An operand that dies here needs no slot, but the others must not be given one that is still to be read.
        for (int reg = 0; reg < std::ssize(held_); ++reg) {
            if (held_[reg] != use.in[0] || use.next[0] != never) evict(reg);
        }
        retire(use);
        is_plain ? hold(use.id, 0) : void(values_[use.id].home = new_slot());
        step.to = place_of(use.id);
    }

    void place_arithmetic(Use use, Step& step) {
        const auto is_held = [&](int k) { return values_[use.in[k]].reg >= 0; };
        const auto is_spent = [&](int k) { return is_held(k) && use.next[k] == never; };
        const bool is_fused = use.code == Code::fma || use.code == Code::fnma;
        if ((is_fused || use.code == Code::add || use.code == Code::multiply) && is_held(1) && !is_spent(0)) {
            std::swap(use.in[0], use.in[1]);
            std::swap(use.next[0], use.next[1]);
        }
        const bool overwrites_first = is_fused && is_spent(0) && !is_spent(2);
        // One operand may stay in memory, unless it will soon be used again.
        int stays = overwrites_first && is_held(1) ? 2 : 1;
        constexpr std::uint32_t soon = 24;
        if (use.code > Code::compare || use.in[stays] == 0 ||
            (use.next[stays] != never && now_ - use.next[stays] < soon) ||
            (target_.in_lanes && line_[use.in[stays]].code == Code::load_shared))
            stays = -1;
        const bool copies_third = is_fused && !overwrites_first && !is_spent(2);
        for (int k = 0; k < 4 && use.in[k] != 0; ++k) {
            if (k != stays && !(copies_third && k == 2)) fetch(use.in[k]);
        }
        int reg = copies_third ? free_register() : is_fused ? values_[use.in[overwrites_first ? 0 : 2]].reg : -1;
        if (copies_third) move(in_register(reg), place_of(use.in[2]));
        // A spill must come before the operands' slots are free, so room is made first.
        const bool has_result = use.code != Code::store && use.code != Code::guard;
        if (has_result && reg < 0 && !is_spent(0) && !is_spent(1)) free_register();
        for (int k = 0; k < 4 && use.in[k] != 0; ++k) step.in[k] = place_of(use.in[k]);
        if (copies_third) step.in[2] = in_register(reg);
        retire(use);
        if (!has_result) return;
        hold(use.id, reg < 0 ? free_register() : reg);
        step.to = place_of(use.id);
    }

    /// A call's twin needs no call of its own, if it comes next.
    bool place_twins(const Use& first, const Use& second) {
        if (first.code != Code::call || second.code != Code::call || first.in != second.in) return false;
        const Callee &callee = line_.callees()[line_[first.id].detail],
                     &twin = line_.callees()[line_[second.id].detail];
        if (!is_plain_call(callee, target_) || !callee.with_twin || callee.twin != twin.plain) return false;
        Step step{Code::call, static_cast<std::uint32_t>(line_[first.id].detail), {}, {}};
        place_call({first.id, Code::call, first.in, second.next}, step);
        hold(second.id, 1);
        step.to = in_register(1);
        result_.steps.push_back(step);
        return true;
    }

    void place(const Use& use) {
        Step step{use.code, 0, {}, {}};
        if (use.code == Code::store) {
            step.to = {Place::stream, static_cast<std::uint16_t>(stores_[use.id].to.stream), stores_[use.id].to.offset};
        } else {
            step.detail = static_cast<std::uint32_t>(line_[use.id].detail);
        }
        use.code == Code::call ? place_call(use, step) : place_arithmetic(use, step);
        result_.steps.push_back(step);
        // Long code waits for its own bytes. So what is not needed for long leaves at once, and the low registers,
        // whose encodings are shorter, do most of the work.
        for (std::uint32_t held = target_.in_lanes ? 0 : ~free_ & 0xFF; held != 0; held &= held - 1) {
            if (const int reg = std::countr_zero(held); now_ - needed_at_[reg] > 128) evict(reg);
        }
    }

    const StraightLine& line_;
    const Target& target_;
    std::vector<Store> stores_;
    std::vector<Value> values_;
    std::vector<Id> held_;  // By register, like the next.
    std::vector<std::uint32_t> needed_at_;
    std::uint32_t free_;  // A bit for each register.
    std::vector<Place> free_slots_;
    std::uint32_t now_ = 0;
    Allocation result_;
};

}  // namespace

Allocation allocate_registers(const StraightLine& line, std::vector<Store> stores, const Target& target,
                              int registers) {
    return Allocator(line, std::move(stores), target, registers).run();
}

}  // namespace spool::detail::codegen
