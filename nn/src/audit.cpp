#include <spool/detail/replay.hpp>
#include <spool/nn/audit.hpp>

#include "tree.hpp"

namespace spool::nn {
namespace {

using namespace detail;

class Auditor : public detail::ModuleWatcher {
public:
    explicit Auditor(const Module& root) : root_(root) {
        for (const auto& entry : flatten_tree(root)) {
            if (entry.module) paths_.try_emplace(entry.module, entry.path);
            if (entry.parameter) listed_slots_.insert(&ParameterAccess::slot(*entry.parameter));
        }
    }

    Tensor call(Layer& layer, const Tensor& x) override {
        root_was_called_ |= &layer == &root_;
        const bool is_listed = paths_.contains(&layer);
        const Replace<const Module*> caller(caller_, is_listed ? &layer : caller_);
        const Replace<const Module*> stranger(stranger_, is_listed || stranger_ ? stranger_ : &layer);
        return layer.forward(x);
    }

    void on_mode_read(const Module& module) override {
        if (!paths_.contains(&module)) found_module(stranger_ ? *stranger_ : module, false);
    }

    void on_slot_read(const std::shared_ptr<Slot>& slot, const Tensor*& /*shown*/) override {
        if (listed_slots_.contains(slot.get())) return;
        const bool trains = slot->value.requires_grad() && grad_enabled();
        if (stranger_) return found_module(*stranger_, trains);
        const char* what = slot->kind == SlotKind::buffer ? "a buffer" : "a parameter";
        found(slot.get(), text(what, " of shape ", slot->value.shape()), trains);
    }

    [[nodiscard]] std::vector<std::string> unlisted() const {
        std::vector<std::string> descriptions;
        for (const Finding& finding : findings_) {
            if (finding.certain || !root_was_called_) descriptions.push_back(finding.description);
        }
        return descriptions;
    }

private:
    /// What runs beside the model and does not train, such as a frozen teacher, need not be part of it.
    struct Finding {
        std::string description;
        bool certain;
    };

    void found_module(const Module& module, bool trains) {
        found(&module, "a sublayer of kind " + module.kind(), trains);
    }

    void found(const void* identity, const std::string& what, bool trains) {
        if (!caller_ && !grad_enabled()) return;
        const auto [place, is_new] = seen_.try_emplace(identity, findings_.size());
        if (is_new) findings_.push_back({what + used_by(), false});
        findings_[place->second].certain |= caller_ || trains;
    }

    [[nodiscard]] std::string used_by() const {
        if (!caller_) return "";
        const std::string& path = paths_.at(caller_);
        return ", used by " + caller_->kind() + (path.empty() ? "" : " at \"" + path + "\"");
    }

    const Module& root_;
    std::map<const Module*, std::string> paths_;
    std::set<const Slot*> listed_slots_;
    const Module* caller_ = nullptr;    // The innermost listed layer that is running.
    const Module* stranger_ = nullptr;  // The outermost unlisted one.
    bool root_was_called_ = false;
    std::map<const void*, std::size_t> seen_;
    std::vector<Finding> findings_;
};

std::vector<std::string> unreached(const ParameterRegistry& parameters, const Tensor& loss) {
    std::set<std::uint64_t> visited;
    for (std::vector<GraphNode> pending{loss.graph_node()}; !pending.empty();) {
        const GraphNode node = std::move(pending.back());
        pending.pop_back();
        if (!node || !visited.insert(node.number()).second) continue;
        for (GraphNode& input : node.inputs()) pending.push_back(std::move(input));
    }
    std::vector<std::string> names;
    for (const auto& [name, parameter] : parameters.trainable()) {
        if (!visited.contains(parameter.value().graph_node().number())) names.push_back(name);
    }
    return names;
}

}  // namespace

AuditReport audit_step(const Module& module, const std::function<Tensor()>& pass) {
    Auditor auditor(module);
    const Tensor loss = pass();
    auto unlisted = auditor.unlisted();
    return {.unlisted = std::move(unlisted), .unused = unreached(module.parameters(), loss)};
}

AuditReport audit(const Module& module, const std::function<Tensor()>& pass) {
    const Replay without_a_trace;
    const GradMode recording(true);
    return audit_step(module, pass);
}

std::ostream& operator<<(std::ostream& out, const AuditReport& report) {
    if (report.clean()) return out << "the tree lists all that the pass used, and each parameter gets a gradient\n";
    for (const std::string& what : report.unlisted) out << "not listed in members: " << what << '\n';
    for (const std::string& name : report.unused) out << "no gradient reaches " << name << '\n';
    return out;
}

}  // namespace spool::nn
