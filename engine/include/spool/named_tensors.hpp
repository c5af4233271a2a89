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

/// An ordered map from names to tensors. A loop over it gives `[name, tensor]`.
class NamedTensors {
public:
    /// A name and its tensor.
    using Entry = std::pair<std::string, Tensor>;

    /// Walks the entries in their order.
    class Iterator {
    public:
        /// @{
        /// The usual members of a bidirectional iterator. Those that jump go step by step.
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
        Iterator operator+(difference_type steps) const { return Iterator(std::next(place_, steps)); }
        Iterator operator-(difference_type steps) const { return *this + -steps; }
        difference_type operator-(Iterator earlier) const { return std::distance(earlier.place_, place_); }
        const Entry& operator[](difference_type steps) const { return *(*this + steps); }
        /// @}

    private:
        Place place_;
    };

    NamedTensors() = default;
    NamedTensors(std::initializer_list<Entry> entries);

    /// Appends an entry. Throws if the name is taken.
    void add(std::string name, Tensor value);
    /// Adds each of `others` as `prefix.name`.
    void add(std::string_view prefix, const NamedTensors& others);
    /// Adds the entry, or replaces its value and keeps its place.
    void set(std::string name, Tensor value);
    /// Removes the entry, and tells whether there was one.
    bool erase(std::string_view name);

    /// Whether there is such an entry.
    [[nodiscard]] bool contains(std::string_view name) const { return index_.contains(name); }
    /// The tensor of that name. Throws if there is none.
    [[nodiscard]] const Tensor& at(std::string_view name) const;
    /// The entries named `prefix.name`, as `name`.
    [[nodiscard]] NamedTensors under(std::string_view prefix) const;
    /// All names, in order.
    [[nodiscard]] std::vector<std::string> names() const;

    /// The number of entries.
    [[nodiscard]] std::size_t size() const { return entries_.size(); }
    /// Whether there is no entry.
    [[nodiscard]] bool empty() const { return entries_.empty(); }
    /// The first entry.
    [[nodiscard]] Iterator begin() const { return Iterator(entries_.begin()); }
    /// One past the last entry.
    [[nodiscard]] Iterator end() const { return Iterator(entries_.end()); }

private:
    std::map<std::size_t, Entry> entries_;  // By serial number, so that erasing one moves no other.
    std::map<std::string, std::size_t, std::less<>> index_;
};

}  // namespace spool
