#include "choices.hpp"

#include <rapidcheck.h>

#include <cstdlib>
#include <spool/random.hpp>

bool spool::testing::holds_always(const std::function<bool(Choices)>& property) {
    setenv("RC_PARAMS", "seed=1 max_success=200", 0);
    return rc::check([&] {
        const auto numbers =
            *rc::gen::container<std::vector<std::uint8_t>>(rc::gen::resize(100, rc::gen::arbitrary<std::uint8_t>()));
        manual_seed(0);
        return property(Choices(numbers));
    });
}
