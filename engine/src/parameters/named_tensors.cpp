#include <set>
#include <spool/detail/fail.hpp>
#include <spool/named_tensors.hpp>

namespace spool {

NamedTensors::NamedTensors(std::initializer_list<Entry> entries) {
    for (const auto& [name, value] : entries) add(name, value);
}

void NamedTensors::add(std::string name, Tensor value) {
    if (contains(name)) detail::fail("there is already a tensor named \"", name, "\"");
    set(std::move(name), std::move(value));
}

void NamedTensors::add(std::string_view prefix, const NamedTensors& others) {
    for (const auto& [name, value] : NamedTensors(others)) add(std::string(prefix) + "." + name, value);
}

void NamedTensors::set(std::string name, Tensor value) {
    const std::size_t serial = index_.try_emplace(name, empty() ? 0 : entries_.rbegin()->first + 1).first->second;
    entries_[serial] = {std::move(name), std::move(value)};
}

bool NamedTensors::erase(std::string_view name) {
    const auto found = index_.find(name);
    if (found == index_.end()) return false;
    entries_.erase(found->second);
    index_.erase(found);
    return true;
}

const Tensor& NamedTensors::at(std::string_view name) const {
    const auto found = index_.find(name);
    if (found == index_.end()) detail::fail("there is no tensor named \"", name, "\"");
    return entries_.at(found->second).second;
}

NamedTensors NamedTensors::under(std::string_view prefix) const {
    const std::string start = std::string(prefix) + ".";
    std::set<std::size_t> serials;
    for (auto at = index_.lower_bound(start); at != index_.end() && at->first.starts_with(start); ++at)
        serials.insert(at->second);
    NamedTensors part;
    for (const std::size_t serial : serials) {
        const auto& [name, value] = entries_.at(serial);
        part.add(name.substr(start.size()), value);
    }
    return part;
}

std::vector<std::string> NamedTensors::names() const {
    std::vector<std::string> result;
    result.reserve(size());
    for (const Entry& entry : *this) result.push_back(entry.first);
    return result;
}

}  // namespace spool
