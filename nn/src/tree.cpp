#include "tree.hpp"

namespace spool {
namespace {

constexpr int max_depth = 256;

void flatten_into(std::vector<detail::TreeEntry>& entries, const detail::TreeEntry& entry, int depth) {
    entries.push_back(entry);
    if (!entry.module) return;
    if (depth > max_depth) {
        detail::fail(entry.module->kind(), ": the tree is deeper than ", max_depth,
                     "; does a module list itself or its owner?");
    }
    for (detail::TreeEntry& member : detail::ModuleAccess::members(*entry.module)) {
        member.path = detail::joined_path(entry.path, member.path);
        if (!member.alias.empty()) member.alias = detail::joined_path(entry.path, member.alias);
        flatten_into(entries, member, depth + 1);
    }
}

}  // namespace

void nn::Members::operator()(std::string name, Parameter& parameter) {
    detail::check_name("members", name);
    verbatim(std::move(name), parameter);
}

void nn::Members::operator()(std::string name, Module& child) {
    detail::check_name("members", name);
    listed_.push_back({std::move(name), nullptr, &child});
}

void nn::Members::verbatim(std::string name, Parameter& parameter, std::string alias) {
    if (name.empty()) detail::fail("members: a name may not be empty");
    if (parameter.defined()) listed_.push_back({std::move(name), &parameter, nullptr, std::move(alias)});
}

auto detail::ModuleAccess::members(const nn::Module& module) -> std::vector<Member> {
    nn::Members add;
    const_cast<nn::Module&>(module).members(add);
    std::set<std::string_view> names;
    for (const Member& member : add.listed_) {
        if (!names.insert(member.path).second) fail(module.kind(), ": two members are named \"", member.path, "\"");
    }
    return std::move(add.listed_);
}

std::vector<detail::TreeEntry> detail::flatten_tree(const nn::Module& root) {
    std::vector<TreeEntry> entries;
    flatten_into(entries, {"", nullptr, &const_cast<nn::Module&>(root)}, 0);
    return entries;
}

void detail::check_name(std::string_view owner, std::string_view name) {
    if (name.empty()) fail(owner, ": a name may not be empty");
    if (name.find('.') != std::string_view::npos) fail(owner, ": the name \"", name, "\" may not have a dot");
}

std::string detail::joined_path(std::string_view prefix, std::string_view name) {
    std::string path(prefix);
    if (!prefix.empty() && !name.empty()) path += '.';
    return path.append(name);
}

bool detail::lies_under(std::string_view path, std::string_view prefix) {
    return prefix.empty() || (path.starts_with(prefix) && (path.size() == prefix.size() || path[prefix.size()] == '.'));
}

}  // namespace spool
