// Normalization.
#pragma once
