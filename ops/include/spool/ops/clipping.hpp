// Differentiable clipping.
#pragma once
