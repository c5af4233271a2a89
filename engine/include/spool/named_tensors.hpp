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

    class Iterator {
    public:
        using Place = std::map<std::size_t, Entry>::const_iterator;
        using value_type = Entry;
        using difference_type = std::ptrdiff_t;

        Iterator() = default;
        explicit Iterator(Place place) : place_(place) {}
        bool operator==(const Iterator&) const = default;
        const Entry& operator*() const { return place_->second; }
        const Entry* operator->() const { return &place_->second; }
        Iterator& operator++() { return *this = *this + 1; }
        Iterator& operator--() { return *this = *this - 1; }
        Iterator operator++(int) { return Iterator(place_++); }
        Iterator operator--(int) { return Iterator(place_--); }
        // These go step by step.
        Iterator operator+(difference_type steps) const { return Iterator(std::next(place_, steps)); }
        Iterator operator-(difference_type steps) const { return *this + -steps; }
        difference_type operator-(Iterator earlier) const { return std::distance(earlier.place_, place_); }
        const Entry& operator[](difference_type steps) const { return *(*this + steps); }

    private:
        Place place_;
    };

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
    [[nodiscard]] Iterator begin() const { return Iterator(entries_.begin()); }
    [[nodiscard]] Iterator end() const { return Iterator(entries_.end()); }

private:
    std::map<std::size_t, Entry> entries_;  // By serial number, so that erasing one moves no other.
    std::map<std::string, std::size_t, std::less<>> index_;
};

}  // namespace spool
