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
    for (const auto& [name, value] : std::vector(others.entries_)) add(std::string(prefix) + "." + name, value);
}

void NamedTensors::set(std::string name, Tensor value) {
    if (const auto found = index_.find(name); found != index_.end()) {
        entries_[found->second].second = std::move(value);
        return;
    }
    entries_.emplace_back(name, std::move(value));
    index_.emplace(std::move(name), entries_.size() - 1);
}

bool NamedTensors::erase(std::string_view name) {
    const auto found = index_.find(name);
    if (found == index_.end()) return false;
    const std::size_t place = found->second;
    index_.erase(found);
    entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(place));
    for (auto& entry : index_) entry.second -= entry.second > place ? 1 : 0;
    return true;
}

const Tensor& NamedTensors::at(std::string_view name) const {
    const auto found = index_.find(name);
    if (found == index_.end()) detail::fail("there is no tensor named \"", name, "\"");
    return entries_[found->second].second;
}

NamedTensors NamedTensors::under(std::string_view prefix) const {
    const std::string start = std::string(prefix) + ".";
    NamedTensors part;
    for (const auto& [name, value] : entries_) {
        if (name.starts_with(start)) part.add(name.substr(start.size()), value);
    }
    return part;
}

std::vector<std::string> NamedTensors::names() const {
    std::vector<std::string> result;
    result.reserve(size());
    for (const Entry& entry : entries_) result.push_back(entry.first);
    return result;
}

}  // namespace spool
