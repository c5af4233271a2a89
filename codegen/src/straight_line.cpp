// Two passes run while a program is built: equal expressions are shared, and products with 1 are folded.
#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <spool/detail/straight_line.hpp>

namespace spool::detail::codegen {
namespace {

std::uint64_t mixed(std::uint64_t hash, std::uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

}  // namespace

Id StraightLine::add(Code code, std::array<Id, 4> in, std::uint64_t detail) {
    const bool commutes = code == Code::add || code == Code::multiply || code == Code::fma || code == Code::fnma;
    if (commutes && in[0] < in[1]) std::swap(in[0], in[1]);
    if (code == Code::multiply && in[1] == one) return in[0];
    const Instruction wanted{code, in, detail};
    const auto [first, second] = std::bit_cast<std::array<std::uint64_t, 2>>(in);
    const std::uint64_t whole = mixed(mixed(mixed(mixed(0, detail), first), second), static_cast<std::uint64_t>(code));
    const auto hash = static_cast<std::uint32_t>(whole);
    const auto find = [this](std::uint32_t key, const auto& matches) -> Bucket& {
        for (std::size_t at = key;; ++at) {
            Bucket& bucket = buckets_[at & (buckets_.size() - 1)];
            if (bucket.id == 0 || matches(bucket)) return bucket;
        }
    };
    Bucket& bucket = find(hash, [&](Bucket other) { return other.hash == hash && instructions_[other.id] == wanted; });
    if (bucket.id != 0) return bucket.id;
    bucket = {hash, size()};
    instructions_.push_back(wanted);
    fingerprint_ = mixed(fingerprint_, whole);
    if (2 * instructions_.size() > buckets_.size()) {
        for (const Bucket old : std::exchange(buckets_, std::vector<Bucket>(4 * buckets_.size()))) {
            if (old.id != 0) find(old.hash, [](Bucket) { return false; }) = old;
        }
    }
    return size() - 1;
}

Id StraightLine::call(const Callee& callee, std::array<Id, 4> in) {
    const auto key = [](const Callee& each) {
        return std::tuple(each.plain, each.kernel, std::bit_cast<std::array<std::uint64_t, 3>>(each.context),
                          each.reads, each.output);
    };
    const auto index = static_cast<std::size_t>(std::ranges::find(callees_, key(callee), key) - callees_.begin());
    if (index == callees_.size()) {
        callees_.push_back(callee);
        fingerprint_ = mixed(fingerprint_, boost::hash_value(key(callee)));
    }
    return add(Code::call, in, index);
}

Id StraightLine::guards_hold() {
    Id all = compare(Relation::equal, one, one);
    for (Id id = 1, end = size(); id < end; ++id) {
        const Instruction guard = instructions_[id];
        if (guard.code == Code::guard) all = add(Code::bit_and, {all, add(Code::compare, guard.in, guard.detail)});
    }
    return all;
}

}  // namespace spool::detail::codegen
