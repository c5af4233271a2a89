#include <spool/detail/dims.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/promote.hpp>
#include <spool/training/augment.hpp>

#include "common.hpp"

namespace spool::training {

using detail::fail;

BatchTransform random_crop(std::int64_t height, std::int64_t width, const RandomCropOptions& options) {
    detail::require_positive("random_crop", "the height", height);
    detail::require_positive("random_crop", "the width", width);
    const std::int64_t margin = detail::require_not_negative("random_crop", "padding", options.padding);
    if (options.tensors.empty()) fail("random_crop: there are no tensors to crop");
    return [=](Batch batch, Generator& generator) {
        const Tensor first = batch[options.tensors[0]];
        if (first.dim() < 3 || first.size(-2) < height - 2 * margin || first.size(-1) < width - 2 * margin) {
            fail<ShapeError>("random_crop: a window of ", Shape{height, width}, " does not fit a batch of ",
                             first.shape(), " with a padding of ", margin);
        }
        const std::int64_t count = first.size(0);
        const Tensor tops = randint(0, first.size(-2) + 2 * margin - height + 1, {count}, generator);
        const Tensor lefts = randint(0, first.size(-1) + 2 * margin - width + 1, {count}, generator);
        for (const std::size_t place : options.tensors) {
            Tensor& images = batch[place];
            if (images.dim() < 3 || images.size(0) != count || images.size(-2) != first.size(-2) ||
                images.size(-1) != first.size(-1))
                fail<ShapeError>("random_crop: ", first.shape(), " and ", images.shape(), " cannot be cropped alike");
            const Tensor padded = pad(images, {margin, margin, margin, margin}, {options.padding_mode, options.fill});
            std::vector<Tensor> windows;
            for (std::int64_t i = 0; i < count; ++i) {
                windows.push_back(narrow(narrow(select(padded, 0, i), -2, tops.at<std::int64_t>({i}), height), -1,
                                         lefts.at<std::int64_t>({i}), width));
            }
            images = count > 0 ? stack(windows) : narrow(narrow(padded, -2, 0, height), -1, 0, width);
        }
        return batch;
    };
}

BatchTransform random_flip(const RandomFlipOptions& options) {
    detail::require_fraction("random_flip", "p", options.p);
    if (options.tensors.empty()) fail("random_flip: there are no tensors to flip");
    return [options](Batch batch, Generator& generator) {
        const Tensor chosen = rand({batch[options.tensors[0]].size(0)}, DType::f64, generator) < options.p;
        for (const std::size_t place : options.tensors) {
            Tensor& samples = batch[place];
            if (detail::wrap_dim("random_flip", options.dim, samples.shape()) == 0)
                fail<ShapeError>("random_flip: dimension ", options.dim, " of ", samples.shape(),
                                 " counts the samples");
            const Shape column = detail::followed_by({samples.size(0)}, Shape::filled(samples.dim() - 1, 1));
            samples = where(reshape(chosen, column), flip(samples, options.dim), samples);
        }
        return batch;
    };
}

BatchTransform resize(std::int64_t height, std::int64_t width) {
    detail::require_positive("resize", "each side", std::min(height, width));
    return [=](Batch batch, Generator& /*generator*/) {
        Tensor& images = batch[0];
        if (images.dim() != 4) fail<ShapeError>("resize: needs [batch, channels, rows, columns], not ", images.shape());
        const Tensor scaled =
            interpolate(detail::as_floating(images),
                        {.size = {height, width}, .mode = InterpolateMode::bilinear, .antialias = true});
        images = is_floating(images.dtype()) ? scaled : round(scaled).to(images.dtype());
        return batch;
    };
}

BatchTransform normalize(const std::vector<double>& mean, const std::vector<double>& deviation) {
    if (mean.empty() || mean.size() != deviation.size()) fail("normalize: needs as many means as deviations, and some");
    for (const double value : deviation) detail::require_positive("normalize", "a deviation", value);
    return [=](Batch batch, Generator& /*generator*/) {
        const Tensor x = batch[0].dtype() == DType::u8 ? batch[0] / 255 : detail::as_floating(batch[0]);
        if (x.dim() < 2 || (mean.size() > 1 && x.size(1) != std::ssize(mean)))
            fail<ShapeError>("normalize: needs [batch, ", mean.size(), ", ...], not ", x.shape());
        const Shape channels = detail::followed_by({mean.size()}, Shape::filled(x.dim() - 2, 1));
        batch[0] = (x - tensor(mean, channels).to(x.dtype())) / tensor(deviation, channels).to(x.dtype());
        return batch;
    };
}

BatchTransform compose(std::vector<BatchTransform> transforms) {
    if (std::ranges::any_of(transforms, std::logical_not())) fail("compose: a transform is an empty function");
    return [transforms = std::move(transforms)](Batch batch, Generator& generator) {
        for (const BatchTransform& transform : transforms) batch = transform(std::move(batch), generator);
        return batch;
    };
}

}  // namespace spool::training
