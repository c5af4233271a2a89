// Attention.
#pragma once
