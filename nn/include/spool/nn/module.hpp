// The module tree. A module lists its parameters, buffers and children once, and all else follows from that list.
//
//     struct Gated : nn::Layer {
//         nn::Linear value{4, 4};
//         Parameter scale{ones({4})};
//
//         void members(nn::Members& add) override {
//             add("scale", scale);
//             add("value", value);
//         }
//         Tensor forward(const Tensor& x) override { return scale * value(x); }
//     };
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <spool/graph.hpp>
#include <spool/named_tensors.hpp>
#include <spool/nn/layer_path.hpp>
#include <spool/registry.hpp>
#include <string>
#include <utility>
#include <vector>

namespace spool::detail {
struct LoraSite;
struct ModuleAccess;
struct Switches;
}  // namespace spool::detail

namespace spool::nn {

class Module;

/// What `Module::members` lists into. Names must differ, and may be neither empty nor dotted.
class Members {
public:
    /// A parameter or a buffer. An empty handle is left out.
    void operator()(std::string name, Parameter& parameter);
    void operator()(std::string name, Module& child);
    /// A child in a `std::optional` or behind a pointer. An absent one is left out.
    template <class Holder>
        requires requires(Holder& holder) { static_cast<Module&>(*holder); }
    void operator()(std::string name, Holder& child) {
        if (child) (*this)(std::move(name), *child);
    }
    /// A parameter under a name that a file has fixed. Its dots make a nested path. An `alias` is a second path that
    /// selects and loads it too, but under which it is not saved.
    void verbatim(std::string name, Parameter& parameter, std::string alias = {});

private:
    friend struct detail::ModuleAccess;

    struct Member {
        std::string path;
        Parameter* parameter;
        Module* module;
        std::string alias{};  ///< A slot's second path, if it has one.
    };
    std::vector<Member> listed_;
};

/// The options of `Module::load_state`.
struct LoadOptions {
    /// Off, missing and unexpected entries are only reported. A misshapen one is always an error.
    bool strict = true;
    /// Changes the start of the given names, by whole names, before all else. An empty prefix stands for none.
    std::vector<std::pair<std::string, std::string>> rename{};
    /// If any paths are given, only what lies under them is loaded or checked.
    std::vector<std::string> only{};
    /// What lies under these paths is neither loaded nor checked.
    std::vector<std::string> except{};
    /// A parameter whose value comes in `bf16` takes that type, and so is frozen.
    bool keep_bf16 = false;
};

/// Where the names of a state and a module did not match.
struct LoadReport {
    std::vector<std::string> missing;     ///< The module has these, and the state lacks them.
    std::vector<std::string> unexpected;  ///< The state has these, and the module lacks them.
};

/// Sees a layer's input and output. It returns an output to use instead, or an undefined tensor.
using ForwardHook = std::function<Tensor(const Tensor& input, const Tensor& output)>;

/// A node of the tree. Its own functions may take any arguments; one from a tensor to a tensor is a `Layer`.
class Module {
public:
    /// A module in training mode.
    Module();
    /// Takes over the other's mode and hooks.
    Module(Module&& other) noexcept { *this = std::move(other); }
    /// The same.
    Module& operator=(Module&& other) noexcept;
    virtual ~Module() = default;

    /// Lists what this module holds, and changes nothing. The order is that of updates, norms and saved state.
    virtual void members(Members& /*add*/) {}
    /// For summaries and messages. By default the name of the class.
    [[nodiscard]] virtual std::string kind() const;

    /// Calls `visit` on this module and on all below it, parents first.
    void walk(const std::function<void(const LayerPath&, Module&)>& visit);
    void walk(const std::function<void(const LayerPath&, const Module&)>& visit) const;
    /// The paths of all modules below this one.
    [[nodiscard]] std::vector<LayerPath> layer_paths() const;
    /// The module at that path, or null if there is none.
    [[nodiscard]] Module* find(const LayerPath& path);
    /// The module at that path. Throws if it is absent, or is no `Kind`.
    template <std::derived_from<Module> Kind = Module>
    [[nodiscard]] Kind& at(const LayerPath& path) {
        if (auto* found = dynamic_cast<Kind*>(find(path))) return *found;
        fail_to_find(path);
    }
    template <std::derived_from<Module> Kind = Module>
    [[nodiscard]] Kind& at(std::string_view path) {
        return at<Kind>(LayerPath::parse(path));
    }

    /// Trainable, frozen and fixed parameters, under their paths.
    [[nodiscard]] ParameterRegistry parameters() const;
    /// State that is saved but never trained, under its paths.
    [[nodiscard]] ParameterRegistry buffers() const;

    /// A detached snapshot of parameters and buffers, which copies nothing. A tied one is there under each name.
    [[nodiscard]] NamedTensors state() const;
    /// Loads all of `state`, or nothing. Values take their slots' types, and one name is enough for tied parameters.
    LoadReport load_state(const NamedTensors& state, const LoadOptions& options = {});

    /// Sets the mode of the whole subtree. A new module is in training mode.
    void train(bool training = true);
    /// Puts the whole subtree in eval mode, in which dropout does nothing and running statistics stay.
    void eval() { train(false); }
    /// Whether this module is in training mode, for the calling thread.
    [[nodiscard]] bool is_training() const;
    /// Converts floating parameters and buffers: all of them or, if a finite value would become infinite, none.
    void to(DType dtype);

    /// Calls `hook(input, output)` after each call of the layer at `path`. It returns nothing, or another output.
    template <class Hook>
    HookHandle register_forward_hook(std::string_view path, Hook hook) {
        if constexpr (std::is_void_v<std::invoke_result_t<Hook&, const Tensor&, const Tensor&>>) {
            return add_hook(path, [hook = std::move(hook)](const Tensor& input, const Tensor& output) mutable {
                hook(input, output);
                return Tensor();
            });
        } else {
            return add_hook(path, std::move(hook));
        }
    }

protected:
    /// In a constructor, tells `deep_copy` how to build another `Self`.
    template <class Self, class... Arguments>
    void built_from(const Arguments&... arguments) {
        rebuild_ = [=](const Module& /*original*/) { return std::unique_ptr<Module>(new Self(arguments...)); };
    }

private:
    friend struct detail::ModuleAccess;

    /// Its own weights that can take an adapter.
    virtual std::vector<detail::LoraSite> lora_sites();
    [[noreturn]] void fail_to_find(const LayerPath& path);
    HookHandle add_hook(std::string_view path, ForwardHook hook);

    std::shared_ptr<detail::Switches> switches_;
    std::function<std::unique_ptr<Module>(const Module&)> rebuild_;
};

/// A module from one tensor to another. Call it, rather than its `forward`, so that hooks and audits see the call.
class Layer : public Module {
public:
    /// Computes the layer's output.
    virtual Tensor forward(const Tensor& x) = 0;
    /// Calls `forward`, and then the hooks.
    Tensor operator()(const Tensor& x);

protected:
    /// For a call with further arguments: shows its main input and output to the hooks.
    [[nodiscard]] Tensor run_hooks(const Tensor& input, Tensor output) const;
};

/// Gives each module of a tree its own mode back at the end of its scope. Like `train`, it writes to the modules, for
/// all threads to see.
class ScopedMode {
public:
    [[nodiscard]] explicit ScopedMode(Module& module);
    /// Sets the whole tree's mode until then.
    [[nodiscard]] ScopedMode(Module& module, bool training) : ScopedMode(module) { module.train(training); }
    ScopedMode(const ScopedMode&) = delete;
    ScopedMode& operator=(const ScopedMode&) = delete;
    ~ScopedMode() { restore(); }

    /// Gives the modes back now.
    void restore() const;

private:
    Module& root_;
    std::map<const Module*, bool> modes_;
};

/// A table of the layers with their kinds, shapes and counts, and the totals.
std::string summary(const Module& module);
/// Prints the `summary`.
std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace spool::nn

namespace spool::detail {

/// The base of the layers that have a weight and a bias. Either may be empty.
class Affine : public nn::Layer {
public:
    void members(nn::Members& add) override {
        add("weight", weight);
        add("bias", bias);
    }

    Parameter weight;
    Parameter bias;
};

}  // namespace spool::detail
