#include <atomic>
#include <spool/detail/pool.hpp>
#include <spool/detail/rewriting.hpp>
#include <spool/detail/storage.hpp>

namespace spool::detail {
namespace {

/// Describes storage that a partial write had to copy. It rides in the storage's `external` as its deleter, so that
/// other arrays need no room for it.
struct Rewrites {
    void operator()(void* /*nothing*/) const {}

    std::int64_t largest_copied;  ///< Views of up to this many elements are copies,
    std::int64_t allowance;       ///< until they have used this up.
};

Rewrites* rewrites_of(const Tensor& x) { return std::get_deleter<Rewrites>(TensorAccess::array(x).owner().external); }

/// A whole copy of `x`, as a view. Other handles to it then count on that view, and other views on its owner.
Tensor tracked_copy(const Tensor& x, std::int64_t count) {
    constexpr std::int64_t growth = 4;
    const Rewrites* const earlier = rewrites_of(x);
    std::int64_t largest = earlier ? earlier->largest_copied : 0;
    if (earlier && !TensorAccess::array(x).owner().refs.is_one()) {
        largest = std::min(growth * std::max({largest, count, growth}), x.numel());
    }
    Tensor owner = copy_of(x);
    TensorAccess::array_ref(owner)->external = {nullptr, Rewrites{largest, 0}, PoolAllocator<Rewrites>()};
    count_copy_on_write();
    return view(owner, owner.shape(), owner.strides());
}

}  // namespace

Tensor value_for_partial_write(Tensor& x, std::int64_t count) {
    note_departure(TensorAccess::array_ref(x));
    Tensor value = is_exclusive(x) ? take_value(x) : tracked_copy(x, count);
    if (Rewrites* const rewrites = rewrites_of(value)) rewrites->allowance = value.numel();
    return value;
}

Tensor unpinned(Tensor part) {
    Rewrites* const rewrites = rewrites_of(part);
    const std::int64_t count = part.numel();
    if (!rewrites || part.empty() || count > rewrites->largest_copied) return part;
    // Any number of threads may take views of one tensor.
    const bool allowed = std::atomic_ref(rewrites->allowance).fetch_sub(count, std::memory_order_relaxed) >= count;
    return allowed ? copy_of(part) : std::move(part);
}

}  // namespace spool::detail
