// Text and checked numbers inside saved state, which holds nothing but tensors.
#pragma once

#include <spool/named_tensors.hpp>
#include <string>
#include <string_view>

namespace spool::detail {

Tensor text_tensor(std::string_view text);
std::string text_of(const Tensor& bytes);

/// Reads the entries of one object's state. Its errors start with that object's name.
class StateReader {
public:
    StateReader(std::string_view owner, const NamedTensors& state) : owner_(owner), state_(state) {}

    /// Throws unless the entry "kind" is the owner's name.
    void require_kind() const;
    [[nodiscard]] const Tensor& tensor(const std::string& name) const;
    /// Detached, and cast to the type of `like`, whose shape it must have.
    [[nodiscard]] Tensor tensor_like(const std::string& name, const Tensor& like) const;
    [[nodiscard]] double real(const std::string& name) const;
    /// An integer that is not negative.
    [[nodiscard]] std::int64_t count(const std::string& name) const;

private:
    [[nodiscard]] const Tensor& number(const std::string& name) const;

    std::string_view owner_;
    const NamedTensors& state_;
};

}  // namespace spool::detail
