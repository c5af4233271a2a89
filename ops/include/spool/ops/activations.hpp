// Activation functions.
#pragma once
