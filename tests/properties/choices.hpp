// Seeded property tests. RapidCheck makes and shrinks a list of choices, from which a test builds its case.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace spool::testing {

class Choices {
public:
    explicit Choices(std::vector<std::uint8_t> numbers) : numbers_(std::move(numbers)) {}

    /// From 0 up to but not including `count`. It is 0 once the list is used up.
    std::int64_t below(std::int64_t count) { return left() ? numbers_[next_++] % count : 0; }
    [[nodiscard]] bool left() const { return next_ < numbers_.size(); }

private:
    std::vector<std::uint8_t> numbers_;
    std::size_t next_ = 0;
};

/// Whether 200 cases hold. `RC_PARAMS` chooses another seed or count.
bool holds_always(const std::function<bool(Choices)>& property);

}  // namespace spool::testing
