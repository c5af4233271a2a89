// An ordered, named selection of parameters: what optimizers, clippers and accumulators work over.
//
//     net.parameters().under("backbone").freeze();
//     optim::AdamW optimizer(net.parameters());
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <spool/parameter.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace spool {

/// An entry of a registry.
struct NamedParameter {
    std::string name;     ///< The first name under which it was added.
    Parameter parameter;  ///< A handle to the slot.
};

/// The size of what a registry lists.
struct ParameterStatistics {
    std::int64_t tensors = 0;    ///< Slots, so tied parameters count once.
    std::int64_t total = 0;      ///< Elements in all.
    std::int64_t trainable = 0;  ///< Elements that have a gradient cell.
    std::int64_t frozen = 0;     ///< Elements that have none.
    std::int64_t bytes = 0;      ///< The memory of the values.
};

/// Parameters under their names, in order. It holds handles, so a copy acts on the same slots.
class ParameterRegistry {
public:
    ParameterRegistry() = default;
    /// Names them by position, from "0".
    ParameterRegistry(std::initializer_list<Parameter> parameters);

    /// Appends a parameter, and throws if the name is taken. A slot that is listed already keeps its place, and gains
    /// this as a second name. An empty handle is left out.
    void add(const std::string& name, const Parameter& parameter);
    /// Adds each of `others` as `prefix.name`: all of them, or none if a name is taken.
    void add(const std::string& prefix, const ParameterRegistry& others);
    /// The same for a module's parameters.
    template <class Module>
        requires requires(Module& module) {
            { module.parameters() } -> std::same_as<ParameterRegistry>;
        }
    void add(const std::string& prefix, Module& module) {
        add(prefix, module.parameters());
    }

    /// The number of slots, so tied parameters count once.
    [[nodiscard]] std::size_t size() const { return entries_.size(); }
    /// Whether it lists nothing.
    [[nodiscard]] bool empty() const { return entries_.empty(); }
    /// A loop gives a `NamedParameter` for each slot.
    [[nodiscard]] auto begin() const { return entries_.begin(); }
    /// One past the last entry.
    [[nodiscard]] auto end() const { return entries_.end(); }

    /// Whether the name, or the slot, is listed.
    [[nodiscard]] bool contains(std::string_view name) const { return by_name_.contains(name); }
    [[nodiscard]] bool contains(const Parameter& parameter) const;
    /// Where the parameter stands in the order, from 0. Throws if it is not listed.
    [[nodiscard]] std::size_t position(const Parameter& parameter) const;
    /// Finds a tied parameter under any of its names. Throws if there is none.
    [[nodiscard]] Parameter at(std::string_view name) const;
    /// The first name of each slot, in order.
    [[nodiscard]] std::vector<std::string> names() const;
    /// The same for those that are not frozen now.
    [[nodiscard]] std::vector<std::string> trainable_names() const;
    /// The current tensors, with their cells, as inputs for `grad`.
    [[nodiscard]] std::vector<Tensor> values() const;
    /// Counts the elements and their bytes.
    [[nodiscard]] ParameterStatistics statistics() const;

    /// The parameters at or below a path, under their full names. Throws if there are none.
    [[nodiscard]] ParameterRegistry under(std::string_view path) const;
    /// Those whose name fits a shell pattern, in which `*` crosses dots too. Throws if there are none.
    [[nodiscard]] ParameterRegistry matching(const std::string& pattern) const;
    /// Those that are not frozen now.
    [[nodiscard]] ParameterRegistry trainable() const;

    /// Freezes each parameter.
    void freeze() const;
    /// Makes each parameter trainable, if it can be.
    void unfreeze() const;
    /// Empties each parameter's cell.
    void zero_grad() const;

    /// All values end to end in one vector, which is `f64` if any of them is.
    [[nodiscard]] Tensor to_flat() const;
    /// The same for the gradients, with zeros where there is none.
    [[nodiscard]] Tensor flat_grad() const;
    /// The reverse of `to_flat`.
    void from_flat(const Tensor& flat) const;

private:
    struct Name {
        std::string text;
        std::size_t entry;
    };

    template <class Predicate>
    [[nodiscard]] ParameterRegistry select(const Predicate& keep) const;

    std::vector<NamedParameter> entries_;
    std::vector<Name> names_;                                  // Second names too, in the order of adding.
    std::map<std::string, std::size_t, std::less<>> by_name_;  // Places in `names_`.
    std::map<const detail::Slot*, std::size_t> by_slot_;       // Places in `entries_`.
};

}  // namespace spool
