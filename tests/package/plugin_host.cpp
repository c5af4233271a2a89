// Loads the plugin whose path it is given, and compares its actions with those of the same network here.
#include <dlfcn.h>

#include <spool/spool.hpp>

using namespace spool;

int main(int /*argc*/, char** argv) {
    nn::Sequential policy{nn::Linear(4, 16), nn::Tanh(), nn::Linear(16, 2)};
    io::save_safetensors("policy.safetensors", policy.state());
    const Tensor observations = randn({4});

    void* const plugin = dlopen(argv[1], RTLD_NOW);
    if (!plugin) return 1;
    const auto act = reinterpret_cast<void (*)(const char*, const float*, float*)>(dlsym(plugin, "act"));
    std::vector<float> actions(2);
    act("policy.safetensors", observations.data<float>().data(), actions.data());
    return actions == policy(observations).to_vector<float>() ? 0 : 1;
}
