// Tensors by name, in the order in which they were added: the form of all saved state.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <spool/tensor.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spool {

class NamedTensors {
public:
    using Entry = std::pair<std::string, Tensor>;

    NamedTensors() = default;
    NamedTensors(std::initializer_list<Entry> entries);

    /// Throws if the name is taken.
    void add(std::string name, Tensor value);
    /// Adds each of `others` as `prefix.name`.
    void add(std::string_view prefix, const NamedTensors& others);
    /// Adds the entry, or replaces its value and keeps its place.
    void set(std::string name, Tensor value);
    /// Whether there was such an entry.
    bool erase(std::string_view name);

    [[nodiscard]] bool contains(std::string_view name) const { return index_.contains(name); }
    /// Throws if there is no such entry.
    [[nodiscard]] const Tensor& at(std::string_view name) const;
    /// The entries named `prefix.name`, as `name`.
    [[nodiscard]] NamedTensors under(std::string_view prefix) const;
    [[nodiscard]] std::vector<std::string> names() const;

    [[nodiscard]] std::size_t size() const { return entries_.size(); }
    [[nodiscard]] bool empty() const { return entries_.empty(); }
    [[nodiscard]] auto begin() const { return entries_.begin(); }
    [[nodiscard]] auto end() const { return entries_.end(); }

private:
    std::vector<Entry> entries_;
    std::map<std::string, std::size_t, std::less<>> index_;
};

}  // namespace spool
