"""Writes torch_values.safetensors: what PyTorch's optimizers, schedules and layers give, in f64."""

import copy
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn, optim
from torch.optim import lr_scheduler

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
values = {}

OPTIMIZERS = {
    "sgd": (optim.SGD, dict(lr=0.1)),
    "sgd_momentum": (optim.SGD, dict(lr=0.05, momentum=0.9, dampening=0.2, weight_decay=0.1)),
    "sgd_nesterov": (optim.SGD, dict(lr=0.01, momentum=0.8, nesterov=True, maximize=True)),
    "adam": (optim.Adam, dict()),
    "adam_amsgrad": (optim.Adam, dict(lr=0.3, betas=(0.8, 0.5), eps=1e-3, weight_decay=0.1, amsgrad=True)),
    "adamw": (optim.AdamW, dict()),
    "adamw_amsgrad": (optim.AdamW, dict(lr=0.1, weight_decay=0.3, amsgrad=True, maximize=True)),
    "rmsprop": (optim.RMSprop, dict()),
    "rmsprop_centered": (optim.RMSprop, dict(alpha=0.9, weight_decay=0.1, momentum=0.7, centered=True)),
    "adagrad": (optim.Adagrad, dict()),
    "adagrad_decay": (optim.Adagrad, dict(lr=0.2, lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=0.5)),
    "lbfgs_plain": (optim.LBFGS, dict(lr=0.2, max_iter=1, history_size=3)),
}
for name, (kind, options) in OPTIMIZERS.items():
    w = torch.linspace(-2, 2.5, 19, requires_grad=True)
    optimizer = kind([w], **options)

    def closure(w=w):
        w.grad = None
        loss = (w.square() + w.sin()).sum()
        loss.backward()
        return loss

    for _ in range(12):
        optimizer.step(closure)
    values[f"optimizer.{name}"] = w

SCHEDULES = {
    "step": lambda o: lr_scheduler.StepLR(o, 3, 0.5),
    "exponential": lambda o: lr_scheduler.ExponentialLR(o, 0.9),
    "linear": lambda o: lr_scheduler.LinearLR(o, total_iters=8),
    "cosine": lambda o: lr_scheduler.CosineAnnealingLR(o, 20, 0.01),
    "one_cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.5, total_steps=20, cycle_momentum=False),
    "plateau": lambda o: lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, min_lr=0.05),
}
for name, make in SCHEDULES.items():
    optimizer = optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.5)
    schedule = make(optimizer)
    rates = []
    for step in range(19):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step(*([max(5 - step, 1)] if name == "plateau" else []))
    values[f"schedule.{name}"] = torch.tensor(rates)


def layer(name, module, shapes, call):
    """Keeps the weights, the inputs, the outputs and the gradients of the sum of the outputs' squares."""
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    values.update({f"{name}.state.{key}": value.clone() for key, value in module.state_dict().items()})
    inputs = [torch.randn(shape) for shape in shapes]
    outputs = call(module, *inputs)
    sum(output.square().sum() for output in outputs).backward()
    values.update({f"{name}.input.{i}": value for i, value in enumerate(inputs)})
    values.update({f"{name}.output.{i}": value for i, value in enumerate(outputs)})
    values.update({f"{name}.grad.{key}": value.grad for key, value in module.named_parameters()})
    values.update({f"{name}.buffer.{key}": value for key, value in module.named_buffers()})


def lstm(module, x, h, c):
    output, (h, c) = module(x, (h, c))
    return output, h, c


def attend(module, q, k, v):
    padding = torch.tensor([[False, False, True, False], [False, True, False, True]])
    return module(q, k, v, key_padding_mask=padding, attn_mask=torch.eye(3, 4).roll(1, 1) > 0)[:1]


def causal(module, x):
    return [module(x, src_mask=nn.Transformer.generate_square_subsequent_mask(5), is_causal=True)]


def alone(module, *inputs):
    return [module(*inputs)]


states = (4, 2, 3)
layer("lstm", nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True), [(2, 5, 2), states, states], lstm)
layer("gru", nn.GRU(2, 3, 2, bidirectional=True), [(5, 2, 2), states], nn.GRU.__call__)
layer("rnn", nn.RNN(2, 3, 2, nonlinearity="relu", bias=False), [(5, 2)], nn.RNN.__call__)
layer("lstm_cell", nn.LSTMCell(2, 3), [(4, 2), (4, 3), (4, 3)], lambda m, x, h, c: m(x, (h, c)))
layer("gru_cell", nn.GRUCell(2, 3), [(2,), (3,)], alone)
layer("rnn_cell", nn.RNNCell(2, 3), [(4, 2)], alone)
layer("attention", nn.MultiheadAttention(4, 2, kdim=3, vdim=5), [(3, 2, 4), (4, 2, 3), (4, 2, 5)], attend)
layer(
    "head_masks",
    nn.MultiheadAttention(4, 2, batch_first=True),
    [(2, 3, 4), (4, 3, 3)],
    lambda m, x, mask: m(x, x, x, attn_mask=mask)[:1],
)
layer("post_norm", nn.TransformerEncoderLayer(4, 2, 6, 0.0), [(5, 2, 4)], alone)
layer(
    "pre_norm", nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", batch_first=True, norm_first=True), [(2, 5, 4)], causal
)
layer(
    "convolutions",
    nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, groups=2, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.PReLU(4),
        nn.ConvTranspose2d(4, 2, 2, stride=2),
        nn.GroupNorm(1, 2),
        nn.AvgPool2d(3),
        nn.Flatten(2),
        nn.BatchNorm1d(2, momentum=None),
        nn.RMSNorm(4),
    ),
    [(3, 2, 4, 4)],
    alone,
)


def decode(module, tgt, memory, padding):
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    return [module(tgt, memory, tgt_mask=mask, memory_key_padding_mask=padding)]


sequences = [(5, 2, 4), (3, 2, 4), (2, 3)]
layer("decoder", nn.TransformerDecoderLayer(4, 2, 6, 0.0), sequences, decode)
layer(
    "pre_norm_decoder", nn.TransformerDecoderLayer(4, 2, 6, 0.0, "gelu", norm_first=True, bias=False), sequences, decode
)

norms = nn.utils
layer("weight_norm", norms.weight_norm(nn.Conv1d(2, 3, 2)), [(2, 2, 5)], alone)
layer("weight_norm_columns", norms.weight_norm(nn.ConvTranspose1d(2, 3, 2), dim=1), [(2, 2, 5)], alone)
layer("weight_norm_whole", norms.weight_norm(nn.Linear(2, 3), dim=None), [(4, 2)], alone)
layer("spectral_norm", norms.spectral_norm(nn.Linear(4, 3), n_power_iterations=2), [(5, 4)], alone)
layer("spectral_norm_transposed", norms.spectral_norm(nn.ConvTranspose2d(2, 3, 2)), [(1, 2, 3, 3)], alone)
layer("spectral_norm_eval", norms.spectral_norm(nn.Conv1d(2, 3, 2)).eval(), [(2, 2, 5)], alone)
layer("instance_norm", nn.Sequential(nn.Conv1d(2, 3, 2), nn.InstanceNorm1d(3), nn.Tanh()), [(2, 2, 5)], alone)
tracking = nn.InstanceNorm2d(3, 1e-3, 0.3, affine=True, track_running_stats=True)
layer("instance_norm_tracking", tracking, [(2, 3, 2, 4)], alone)
tracking.zero_grad()
tracking = copy.deepcopy(tracking).eval()
layer("instance_norm_eval", tracking, [(2, 3, 2, 4)], alone)

x, y = torch.randn(2, 4, 5, 6), torch.randn(4, 30, 6)
shares, counts = torch.tensor([0, 0.125, 0.375, 0.7, 1]), torch.tensor([2, 0, 1, 3])
bins = torch.tensor([3, 0, 3, 1, 3, 0])
steps = (2 * x).round()
results = {
    "x": x,
    "y": y,
    "windows": x.unfold(1, 2, 2),
    "patches": nn.functional.unfold(x, (2, 3), (2, 1), (1, 0), (1, 2)),
    "pixel_shuffle": nn.functional.pixel_shuffle(x, 2),
    "repeat_each": x[0, 0].repeat_interleave(2),
    "repeat_by_counts": x.repeat_interleave(counts, 1),
    "meshgrid": torch.stack(torch.meshgrid(x[0, 0, 0], x[0, 0, :, 1], x[0, :, 2, 2], indexing="xy")),
    "left": torch.searchsorted(steps[0].sort().values, steps[1]),
    "right": torch.searchsorted(steps[0, 0, 0].sort().values, steps[1], right=True),
    "bincount": torch.bincount(bins, x[0, 0, 0], 6),
    "quantile_of_all": torch.quantile(x, 0.3, keepdim=True),
}
results |= {f"cdist.{i}": torch.cdist(x[:1], y, p) for i, p in enumerate([0, 0.5, 1, 2, 3, torch.inf])}
for i, mode in enumerate(["linear", "lower", "higher", "nearest", "midpoint"]):
    results[f"quantile.{i}"] = torch.quantile(x[0], shares, 1, interpolation=mode)
values |= {f"op.{name}": result for name, result in results.items()}

save_file(
    {key: value.detach().contiguous() for key, value in values.items()},
    Path(__file__).with_name("torch_values.safetensors"),
    {"torch": torch.__version__},
)
