// Running a piece of a model without a trace, and running it again as if for the first time.
#pragma once

#include <map>
#include <spool/detail/watcher.hpp>
#include <spool/random.hpp>
#include <spool/registry.hpp>

namespace spool::detail {

using SlotValues = std::vector<std::pair<Parameter, Tensor>>;

/// Lets slots hold other tensors, history and all, and puts their own back when it ends.
class Substitution {
public:
    explicit Substitution(SlotValues values);
    Substitution(const ParameterRegistry& parameters, const std::vector<Tensor>& values);
    Substitution(const Substitution&) = delete;
    Substitution& operator=(const Substitution&) = delete;
    ~Substitution();

    /// What the substitutions on this thread have put into slots, for a replay that runs after they end.
    static SlotValues in_force();

private:
    SlotValues aside_;
    const Substitution* outer_;
};

/// What a pass changes besides its results: the thread's generator, and the buffers that it writes.
struct SideState {
    Generator generator = default_generator();
    std::map<std::shared_ptr<Slot>, Tensor> buffers{};

    void put_back() const;
};

/// Notes how that state was before the code that it watches.
class SideEffects : public Watcher {
public:
    [[nodiscard]] const SideState& before() const { return before_; }

    [[nodiscard]] bool keeps_inputs() const override { return false; }
    void on_slot_write(const std::shared_ptr<Slot>& slot) override;

private:
    SideState before_;
};

/// Starts from the state `from`, by default the present one. When it ends, all is as it was.
class Replay : public SideEffects {
public:
    explicit Replay(const SideState& from = {});
    ~Replay() override { before().put_back(); }
};

}  // namespace spool::detail
