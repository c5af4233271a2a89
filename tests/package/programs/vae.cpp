// A variational autoencoder that learns images of one horizontal and one vertical bar.
#include <cmath>
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;

namespace {

constexpr std::int64_t side = 4, pixels = side * side, latents = 4;

struct Vae : nn::Module {
    nn::Sequential encoder{nn::Linear(pixels, 64), nn::SiLU(), nn::Linear(64, 2 * latents)};
    nn::Sequential decoder{nn::Linear(latents, 64), nn::SiLU(), nn::Linear(64, pixels)};

    void members(nn::Members& add) override {
        add("encoder", encoder);
        add("decoder", decoder);
    }

    /// Minus the evidence lower bound, in nats for an image.
    Tensor loss(const Tensor& images) {
        using namespace distributions;
        const std::vector<Tensor> halves = chunk(encoder(images), 2, -1);
        const Normal posterior(halves[0], softplus(halves[1]));
        const Tensor likelihood = Bernoulli::from_logits(decoder(posterior.rsample())).log_prob(images);
        return mean(sum(kl_divergence(posterior, Normal(0, 1)), 1) - sum(likelihood, 1));
    }
};

Tensor bars(std::int64_t count) {
    const auto one_line = [&] { return one_hot(randint(0, side, {count}), side); };
    const Tensor rows = unsqueeze(one_line(), 2);
    return flatten(maximum(rows, unsqueeze(one_line(), 1)), 1).to(DType::f32);
}

}  // namespace

int main() {
    manual_seed(0);
    Vae vae;
    optim::Adam optimizer(vae.parameters(), {.lr = 0.01});
    training::DataLoader batches({bars(1024)}, {.batch_size = 64, .shuffle = true});
    training::fit(vae, optimizer, batches, [&](const training::Batch& batch) { return vae.loss(batch[0]); },
                  {.epochs = 100});
    io::save_safetensors("vae.safetensors", vae.state());

    Vae loaded;
    io::load_into(loaded, "vae.safetensors");
    const NoGrad no_grad;
    const double bound = loaded.loss(bars(4096)).item();
    std::cout << "vae: " << bound << " nats\n";
    // No model beats the data's own entropy, log(16). Independent pixels would need 11 nats.
    return bound > std::log(16) && bound < 5.5 ? 0 : 1;
}
