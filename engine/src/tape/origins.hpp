// Follows chains of views back to their origins, for one backward pass. See <spool/detail/view_op.hpp>.
#pragma once

#include "tape/pruning.hpp"

namespace spool::detail {

class Origins {
public:
    /// An edge as its own origin.
    static Origin at(const Edge& edge);

    Origin find(const Edge& edge, const Pruning& pruning);

private:
    using Key = std::pair<std::uint64_t, std::uint32_t>;

    static Key key_of(const Edge& edge) { return {edge.node->number, edge.output}; }

    // Long chains are remembered, or a loop that takes a view of its last view would follow all of them each time.
    std::map<Key, Origin, std::less<>, PoolAllocator<std::pair<const Key, Origin>>> known_;
};

}  // namespace spool::detail
