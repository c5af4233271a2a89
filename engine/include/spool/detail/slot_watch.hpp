// Lets an audit see which slots a pass reads.
#pragma once

#include <memory>
#include <spool/parameter.hpp>

namespace spool::detail {

class SlotWatcher {
public:
    virtual ~SlotWatcher() = default;
    virtual void on_read(const std::shared_ptr<Slot>& slot) = 0;
};

inline constinit thread_local SlotWatcher* slot_watcher = nullptr;

}  // namespace spool::detail
