#include <fnmatch.h>

#include <set>
#include <spool/registry.hpp>

#include "common.hpp"

namespace spool {

using namespace detail;

namespace {

/// The part of a flat vector that starts at `offset`, in the shape of `parameter`.
Tensor part_of(const Tensor& flat, std::int64_t offset, const Parameter& parameter) {
    return view(flat, parameter.shape(), row_major_strides(parameter.shape()), offset);
}

template <class Read>
Tensor join_flat(const ParameterRegistry& parameters, const Read& read) {
    DType dtype = DType::f32;
    for (const auto& entry : parameters) dtype = wider(dtype, entry.parameter.dtype());
    Tensor flat = zeros({parameters.statistics().total}, dtype);
    std::int64_t offset = 0;
    for (const auto& [name, parameter] : parameters) {
        if (const Tensor values = read(parameter); values.defined()) {
            copy_into(part_of(flat, offset, parameter), cast(values.detach(), dtype));
        }
        offset += parameter.numel();
    }
    return flat;
}

}  // namespace

ParameterRegistry::ParameterRegistry(std::initializer_list<Parameter> parameters) {
    for (const Parameter& parameter : parameters) add(std::to_string(&parameter - parameters.begin()), parameter);
}

void ParameterRegistry::add(const std::string& name, const Parameter& parameter) {
    if (name.empty()) fail("a parameter needs a name");
    if (contains(name)) fail("there is already a parameter named \"", name, "\"");
    if (!parameter.defined()) return;
    const auto [place, is_new] = by_slot_.try_emplace(&ParameterAccess::slot(parameter), entries_.size());
    if (is_new) entries_.push_back({name, ParameterAccess::listing(parameter)});
    by_name_.emplace(name, names_.size());
    names_.push_back({name, place->second});
}

void ParameterRegistry::add(const std::string& prefix, const ParameterRegistry& others) {
    const std::string start = prefix.empty() ? "" : prefix + ".";
    std::vector<NamedParameter> added;
    for (const Name& name : others.names_) {
        added.push_back({start + name.text, others.entries_[name.entry].parameter});
        if (contains(added.back().name)) fail("there is already a parameter named \"", added.back().name, "\"");
    }
    for (const auto& [name, parameter] : added) add(name, parameter);
}

bool ParameterRegistry::contains(const Parameter& parameter) const {
    return parameter.defined() && by_slot_.contains(&ParameterAccess::slot(parameter));
}

std::size_t ParameterRegistry::position(const Parameter& parameter) const {
    if (!contains(parameter)) fail("position: the registry does not list this parameter");
    return by_slot_.at(&ParameterAccess::slot(parameter));
}

Parameter ParameterRegistry::at(std::string_view name) const {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) fail("there is no parameter named \"", name, "\"");
    return entries_[names_[found->second].entry].parameter;
}

std::vector<std::string> ParameterRegistry::names() const {
    std::vector<std::string> result;
    result.reserve(size());
    for (const auto& entry : entries_) result.push_back(entry.name);
    return result;
}

std::vector<std::string> ParameterRegistry::trainable_names() const { return trainable().names(); }

std::vector<Tensor> ParameterRegistry::values() const {
    std::vector<Tensor> result;
    result.reserve(size());
    for (const auto& entry : entries_) result.push_back(entry.parameter.value());
    return result;
}

ParameterStatistics ParameterRegistry::statistics() const {
    ParameterStatistics counts;
    for (const auto& [name, parameter] : entries_) {
        ++counts.tensors;
        counts.total += parameter.numel();
        (parameter.trainable() ? counts.trainable : counts.frozen) += parameter.numel();
        counts.bytes += parameter.numel() * static_cast<std::int64_t>(size_of(parameter.dtype()));
    }
    return counts;
}

template <class Predicate>
ParameterRegistry ParameterRegistry::select(const Predicate& keep) const {
    ParameterRegistry selection;
    for (const Name& name : names_) {
        const Parameter& parameter = entries_[name.entry].parameter;
        if (keep(name.text, parameter)) selection.add(name.text, parameter);
    }
    return selection;
}

ParameterRegistry ParameterRegistry::under(std::string_view path) const {
    const std::string start = path.empty() ? "" : std::string(path) + ".";
    std::set<std::size_t> places;
    if (const auto same = by_name_.find(path); same != by_name_.end()) places.insert(same->second);
    for (auto at = by_name_.lower_bound(start); at != by_name_.end() && at->first.starts_with(start); ++at)
        places.insert(at->second);
    ParameterRegistry selection;
    for (const std::size_t place : places) selection.add(names_[place].text, entries_[names_[place].entry].parameter);
    if (selection.empty()) fail("under: no parameter lies under \"", path, "\"");
    return selection;
}

ParameterRegistry ParameterRegistry::matching(const std::string& pattern) const {
    ParameterRegistry selection = select([&pattern](const std::string& name, const Parameter& /*parameter*/) {
        return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    });
    if (selection.empty()) fail("matching: no parameter's name matches \"", pattern, "\"");
    return selection;
}

ParameterRegistry ParameterRegistry::trainable() const {
    return select([](const std::string& /*name*/, const Parameter& parameter) { return parameter.trainable(); });
}

void ParameterRegistry::freeze() const {
    for (const auto& entry : entries_) entry.parameter.freeze();
}

void ParameterRegistry::unfreeze() const {
    for (const auto& entry : entries_) entry.parameter.unfreeze();
}

void ParameterRegistry::zero_grad() const {
    for (const auto& entry : entries_) entry.parameter.zero_grad();
}

Tensor ParameterRegistry::to_flat() const {
    return join_flat(*this, [](const Parameter& parameter) { return parameter.value(); });
}

Tensor ParameterRegistry::flat_grad() const {
    return join_flat(*this,
                     [](const Parameter& parameter) { return parameter.has_grad() ? parameter.grad() : Tensor(); });
}

void ParameterRegistry::from_flat(const Tensor& flat) const {
    const Shape wanted{statistics().total};
    if (flat.shape() != wanted)
        fail<ShapeError>("from_flat: the vector is ", flat.shape(), " but the parameters need ", wanted);
    const Tensor source = packed(flat);
    std::vector<Tensor> parts;
    std::int64_t offset = 0;
    for (const auto& [name, parameter] : entries_) {
        parts.push_back(copy_of(cast(part_of(source, offset, parameter), parameter.dtype())));
        offset += parameter.numel();
    }
    for (std::size_t i = 0; i < parts.size(); ++i) entries_[i].parameter.set_value(parts[i]);
}

}  // namespace spool
