// A policy inside a plugin: it must stay small, and need few libraries.
#include <algorithm>
#include <spool/spool.hpp>

using namespace spool;

/// Writes the two actions for four observations, by the weights in the file at `path`.
extern "C" [[gnu::visibility("default")]] void act(const char* path, const float* observations, float* actions) {
    nn::Sequential policy{nn::Linear(4, 16), nn::Tanh(), nn::Linear(16, 2)};
    policy.load_state(io::load_safetensors(path));
    const NoGrad no_grad;
    const Tensor chosen = policy(tensor(std::vector<float>(observations, observations + 4)));
    if (chosen.requires_grad()) throw Error("NoGrad has not reached the library");
    std::ranges::copy(chosen.data<float>(), actions);
}
